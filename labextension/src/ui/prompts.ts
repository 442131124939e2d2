import type { NotebookPanel } from '@jupyterlab/notebook';
import { about } from '../client/messages';
import { cellWaitingFor, closeInputBoxes } from './cells';

/** A prompt may be answered or interrupted in another tab. Lab would then run no cell in this one. */
export function closePromptsThatAreOver(panel: NotebookPanel): void {
  const { sessionContext: context, content: notebook } = panel;
  const close = (msgId: string, withBox: boolean) => {
    const cell = panel.isDisposed ? undefined : cellWaitingFor(notebook, msgId);
    if (cell?.outputArea.widgets.some(w => w.hasClass('jp-OutputArea-stdin-item'))) {
      context.session?.kernel?.removeInputGuard();
      if (withBox) {
        closeInputBoxes(cell);
      }
    }
  };
  context.iopubMessage.connect((_, message) => {
    const { kind } = about(message);
    if (kind === 'answer' || kind === 'replay') {
      close(message.parent_header.msg_id ?? '', true);
    }
  }, panel);
  context.kernelChanged.connect(() => watchKernel(), panel);
  const watchKernel = () =>
    context.session?.kernel?.anyMessage.connect((_, { msg }) => {
      if (msg.header.msg_type === 'input_request' && 'msg_id' in msg.parent_header) {
        const { msg_id } = msg.parent_header;
        close(msg_id, true);
        // A thread may still be asking when its cell has ended well.
        cellWaitingFor(notebook, msg_id)?.outputArea.future.done.then(
          reply => close(msg_id, reply.content.status !== 'ok'),
          () => undefined
        );
      }
    }, panel);
  watchKernel();
}
