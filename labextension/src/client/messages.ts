/** What this extension and the server's relay say to each other on a kernel's WebSocket. */

import { KernelMessage, type Kernel } from '@jupyterlab/services';

export const FOLLOW = 'kernel_recovery_follow';
const PING = 'kernel_recovery_ping';

export type CellFuture = Kernel.IShellFuture<
  KernelMessage.IExecuteRequestMsg,
  KernelMessage.IExecuteReplyMsg
>;

export interface About {
  /** A `replay` clears a cell, and all its output follows. An `answer` is that to a prompt. */
  kind?: string;
  /** A page has saved some of this run, and nothing has cleared the cell since. */
  start_is_in_file?: boolean;
}

export function about(message: KernelMessage.IMessage): About {
  return (message.metadata.kernel_recovery ?? {}) as About;
}

export function ping(kernel: Kernel.IKernelConnection): void {
  const message = KernelMessage.createMessage<KernelMessage.IDebugRequestMsg>({
    msgType: PING as 'debug_request',
    channel: 'control',
    session: kernel.clientId,
    content: {} as KernelMessage.IDebugRequestMsg['content']
  });
  kernel.sendControlMessage(message).dispose();
}

/** It has the id of the cell's request, so Lab gives this future all that comes for that cell. */
export function follow(
  kernel: Kernel.IKernelConnection,
  msgId: string,
  cellId: string
): CellFuture {
  const message = KernelMessage.createMessage<KernelMessage.IExecuteRequestMsg>({
    msgType: FOLLOW as 'execute_request',
    channel: 'shell',
    session: kernel.clientId,
    msgId,
    metadata: { cellId },
    content: { code: '' }
  });
  return kernel.sendShellMessage(message, true, false) as CellFuture;
}
