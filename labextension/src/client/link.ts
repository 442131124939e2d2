import type { Kernel, KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';
import type { Header } from '../protocol';
import type { Store } from './store';

/** Lab reopens its socket at every restart. Only a longer gap is worth a word. */
const GRACE_MS = 2000;

/** Keeps one kernel connection alive, and tells the server where to go on from. */
export class Link {
  readonly changed = new Signal<this, void>(this);
  readonly cellSent = new Signal<this, void>(this);
  /** The socket has been down for longer than a restart takes. */
  down = false;

  private lastSeen: string | null = null;
  private readonly unanswered = new Map<string, string>();
  /** The requests that were sent on sockets that have since closed. */
  private earlier = new Set<string>();
  private grace?: ReturnType<typeof setTimeout>;

  constructor(
    readonly kernel: Kernel.IKernelConnection,
    private readonly store: Store
  ) {
    kernel.anyMessage.connect(this.onMessage, this);
    kernel.connectionStatusChanged.connect(this.onConnection, this);
    store.reached.connect(this.onServerReached, this);
    if (kernel.connectionStatus === 'connected') {
      this.resume();
    }
  }

  dispose(): void {
    clearTimeout(this.grace);
    Signal.clearData(this);
  }

  private onMessage(_: unknown, { msg, direction }: Kernel.IAnyMessageArgs): void {
    const { msg_id, msg_type } = msg.header;
    if (direction === 'recv') {
      this.lastSeen = msg_id;
      if (msg.channel === 'shell' && 'msg_id' in msg.parent_header) {
        this.unanswered.delete(msg.parent_header.msg_id);
      }
    } else if (msg.channel === 'shell' && msg_type.endsWith('_request')) {
      this.unanswered.set(msg_id, msg_type);
      if (
        msg_type === 'execute_request' &&
        !(msg as KernelMessage.IExecuteRequestMsg).content.silent
      ) {
        this.cellSent.emit();
      }
    }
  }

  private onConnection(_: unknown, status: Kernel.ConnectionStatus): void {
    if (status === 'connected') {
      clearTimeout(this.grace);
      this.grace = undefined;
      this.resume();
      this.setDown(false);
    } else if (this.grace === undefined) {
      // What is asked from now on waits in Lab's own queue, and is sent on the next socket.
      this.earlier = new Set(this.unanswered.keys());
      this.grace = setTimeout(() => {
        this.setDown(true);
        void this.store.refresh();
      }, GRACE_MS);
    }
  }

  private onServerReached(_: unknown, afterGap: boolean): void {
    // After a gap, a socket that looks open may have no one at its other end.
    if ((this.down || afterGap) && !this.kernel.isDisposed && this.store.health(this.kernel.id)) {
      this.kernel.reconnect().catch(() => undefined);
    }
  }

  private resume(): void {
    const unanswered: Header[] = [...this.unanswered]
      .filter(([id]) => this.earlier.has(id))
      .map(([msg_id, msg_type]) => ({ msg_id, msg_type }));
    // If this fails, the server goes on by itself a moment later.
    this.store.api
      .resume(this.kernel.id, this.kernel.clientId, { last_seen: this.lastSeen, unanswered })
      .catch(() => undefined);
  }

  private setDown(down: boolean): void {
    if (down !== this.down) {
      this.down = down;
      this.changed.emit();
    }
  }
}
