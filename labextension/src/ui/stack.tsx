import { Dialog } from '@jupyterlab/apputils';
import type { TranslationBundle } from '@jupyterlab/translation';
import React from 'react';
import type { Api } from '../client/api';
import { writeCalls } from '../model/trouble';
import type { Frame, Stack } from '../protocol';
import { Words } from './words';

const IN_BANNER = 5;

export async function showStack(stack: Stack, trans: TranslationBundle): Promise<void> {
  const title = trans.__('What is it doing?');
  const dialog = new Dialog({
    title,
    body: (
      <div className="jp-KernelRecovery-details" tabIndex={0} role="group" aria-label={title}>
        <p className="jp-KernelRecovery-sentence">
          <Words text={stack.activity} />
        </p>
        {stack.frames.length > 0 && <pre>{writeCalls(stack.frames, trans)}</pre>}
      </div>
    ),
    buttons: [Dialog.okButton({ label: trans.__('Close') })]
  });
  dialog.addClass('jp-KernelRecovery-dialog');
  await dialog.launch();
}

interface Props {
  api: Api;
  kernelId: string;
  trans: TranslationBundle;
}

/** Asks once, as it is shown. */
export function CallsInBanner({ api, kernelId, trans }: Props): JSX.Element | null {
  const [frames, setFrames] = React.useState<Frame[]>([]);
  React.useEffect(() => {
    // The banner's own words have the line already.
    api.stack(kernelId).then(
      stack => setFrames(stack.frames),
      () => setFrames([])
    );
  }, [api, kernelId]);
  return frames.length ? (
    <pre className="jp-KernelRecovery-calls">{writeCalls(frames, trans, IN_BANNER)}</pre>
  ) : null;
}
