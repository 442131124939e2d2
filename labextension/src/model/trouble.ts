/** The banner for a kernel that lives and is stuck, and the words for what it is doing. */

import type { Frame, Health } from '../protocol';
import type { Banner, Situation } from './situation';
import { leftOut, listNames, type Trans } from './words';

/** With no snapshot and no reason for that, nothing has run yet, or one is being written. */
export function keepsVariables({ snapshot, snapshot_detail }: Health): boolean {
  return snapshot !== null || snapshot_detail === null;
}

export function ofTrouble({ health }: Situation, trans: Trans): Banner | null {
  if (!health?.trouble) {
    return null;
  }
  const { kind, summary, advice } = health.trouble;
  const isFirstStart = health.phase === 'starting';
  const lost = listNames(
    leftOut(health.snapshot).map(({ name }) => name),
    trans
  );
  const main = keepsVariables(health) && !isFirstStart ? 'force-stop' : 'restart';
  return {
    state: 'trouble',
    tone: 'warning',
    sentence: summary,
    more: advice,
    also: lost ? `${trans.__('These would have to be made again:')} ${lost}.` : undefined,
    actions: [main, 'stack', ...(kind === 'slow_start' ? (['choose-kernel'] as const) : [])],
    key: 'trouble'
  };
}

/** As Python would print them. Past `most`, the middle is left out. */
export function writeCalls(frames: Frame[], trans: Trans, most = Infinity): string {
  const lines = frames.map(frame => {
    const file = most < Infinity ? frame.file.split(/[/\\]/).slice(-2).join('/') : frame.file;
    const place = frame.in_cell ? trans.__('Cell') : file;
    const call = trans.__('%1, line %2, in %3', place, frame.line, frame.function);
    return frame.source ? `${call}: ${frame.source}` : call;
  });
  if (lines.length > most) {
    lines.splice(2, lines.length - most + 1, '…');
  }
  return lines.join('\n');
}
