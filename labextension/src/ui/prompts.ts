import type { NotebookPanel } from '@jupyterlab/notebook';
import type { Kernel } from '@jupyterlab/services';
import { about } from '../client/messages';
import { cellWaitingFor, closeInputBoxes, inputBoxes } from './cells';

/** A prompt may be answered or interrupted in another tab. Lab would then run no cell in this one. */
export function closePromptsThatAreOver(panel: NotebookPanel): void {
  const { sessionContext: context, content: notebook } = panel;
  const close = (msgId: string, withBox: boolean) => {
    const cell = panel.isDisposed ? undefined : cellWaitingFor(notebook, msgId);
    if (cell && inputBoxes(cell).length) {
      context.session?.kernel?.removeInputGuard();
      if (withBox) {
        closeInputBoxes(cell);
      }
    }
  };
  const onMessage = (_: unknown, { msg }: Kernel.IAnyMessageArgs) => {
    if (msg.header.msg_type === 'input_request' && 'msg_id' in msg.parent_header) {
      const { msg_id } = msg.parent_header;
      close(msg_id, true);
      // A thread may still be asking when its cell has ended well.
      cellWaitingFor(notebook, msg_id)?.outputArea.future.done.then(
        reply => close(msg_id, reply.content.status !== 'ok'),
        () => undefined
      );
    }
  };
  context.iopubMessage.connect((_, message) => {
    const { kind } = about(message);
    if (kind === 'answer' || kind === 'replay') {
      close(message.parent_header.msg_id ?? '', true);
    }
  }, panel);
  const listen = () => context.session?.kernel?.anyMessage.connect(onMessage, panel);
  context.kernelChanged.connect(listen, panel);
  listen();
}
