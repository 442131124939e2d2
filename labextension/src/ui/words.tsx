import React from 'react';
import { splitCode, type Trans } from '../model/words';
import type { Unprotected } from '../protocol';

/** Text, with what stands between backticks set as code. */
export function Words({ text }: { text: string }): JSX.Element {
  return (
    <>
      {splitCode(text).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </>
  );
}

export function Loss({ entry, trans }: { entry: Unprotected; trans: Trans }): JSX.Element {
  const from = entry.cell ? `; ${trans.__('from cell [%1]', entry.cell)}` : '';
  return (
    <>
      <code>{entry.name}</code> (<Words text={entry.reason + from} />)
    </>
  );
}
