import type { Kernel, KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';
import type { Header } from '../protocol';
import { isUnreachable } from './api';
import { FOLLOW, ping } from './messages';
import type { Store } from './store';
import { UNWATCHED, watch, type Effect, type Line, type WatchEvent } from './watch';

/** Keeps one kernel connection alive, and tells the server where to go on from. */
export class Link {
  /** The line has changed. */
  readonly changed = new Signal<this, void>(this);
  readonly heard = new Signal<this, void>(this);
  readonly cellSent = new Signal<this, void>(this);

  private state = UNWATCHED;
  private lastSeen: string | null = null;
  private readonly unanswered = new Map<string, string>();
  /** The requests that were sent on sockets that have since closed. */
  private earlier = new Set<string>();
  private wasConnected = false;
  /** The last answer to a prompt, until something shows that it arrived. */
  private answer: KernelMessage.IInputReplyMsg | null = null;
  private readonly clock = setInterval(() => document.hidden || this.on({ type: 'second' }), 1000);

  /** `notebook` is the id of the session whose cells the server is to keep, or empty. */
  constructor(
    readonly kernel: Kernel.IKernelConnection,
    private readonly store: Store,
    private readonly notebook: string
  ) {
    kernel.anyMessage.connect(this.onMessage, this);
    kernel.connectionStatusChanged.connect(this.onConnection, this);
    kernel.statusChanged.connect(this.onStatus, this);
    store.reached.connect(this.onServerReached, this);
    this.onConnection(kernel, kernel.connectionStatus);
  }

  get line(): Line {
    return this.state.line;
  }

  retry(): void {
    this.on({ type: 'retry' });
  }

  dispose(): void {
    clearInterval(this.clock);
    Signal.clearData(this);
  }

  private on(event: WatchEvent): void {
    const { line } = this;
    const [state, effect] = watch(this.state, event);
    this.state = state;
    if (effect && !this.kernel.isDisposed) {
      this.carryOut(effect);
    }
    if (this.line !== line) {
      this.changed.emit();
    }
  }

  private carryOut(effect: Effect): void {
    const { kernel, store } = this;
    if (effect === 'ping') {
      ping(kernel);
    } else if (effect === 'ask') {
      void store.api
        .isCrossing(kernel.id, kernel.clientId)
        .catch(error => (isUnreachable(error) || !store.health(kernel.id) ? null : false))
        .then(crossing => this.on({ type: 'answered', crossing }));
    } else if (effect === 'report') {
      this.report();
    } else if (effect === 'reconnect') {
      kernel.reconnect().catch(() => undefined);
    } else {
      void store.refresh();
    }
  }

  private onMessage(_: unknown, { msg, direction }: Kernel.IAnyMessageArgs): void {
    const { msg_id, msg_type } = msg.header;
    if (direction === 'recv') {
      this.lastSeen = msg_id;
      if (msg.channel === 'shell' && 'msg_id' in msg.parent_header) {
        this.unanswered.delete(msg.parent_header.msg_id);
      }
      const isNextPrompt =
        msg_type === 'input_request' && msg_id !== this.answer?.parent_header.msg_id;
      if (isNextPrompt || msg_type === 'execute_reply') {
        this.answer = null;
      }
      this.on({ type: 'heard' });
      this.heard.emit();
    } else if (msg_type === 'input_reply') {
      this.answer = msg as KernelMessage.IInputReplyMsg;
    } else if ((msg_type as string) === FOLLOW) {
      this.unanswered.set(msg_id, 'execute_request');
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

  private onConnection(_: unknown, socket: Kernel.ConnectionStatus): void {
    if (this.wasConnected) {
      // What is asked from now on waits in Lab's own queue, and is sent on the next socket.
      this.earlier = new Set(this.unanswered.keys());
    }
    this.wasConnected = socket === 'connected';
    this.on({ type: 'socket', socket });
    if (this.wasConnected && this.answer && this.state.isRelayed) {
      // The relay lets only one answer through to a prompt.
      this.kernel.sendInputReply(this.answer.content, this.answer.parent_header);
    }
  }

  private onStatus(_: unknown, status: Kernel.Status): void {
    if (status === 'restarting') {
      this.on({ type: 'restarting' });
    }
  }

  private onServerReached(_: unknown, afterGap: boolean): void {
    if (this.store.health(this.kernel.id)) {
      this.on({ type: 'reached', afterGap });
    }
  }

  private report(): void {
    const { kernel, lastSeen, notebook } = this;
    const unanswered: Header[] = [...this.unanswered]
      .filter(([id]) => this.earlier.has(id))
      .map(([msg_id, msg_type]) => ({ msg_id, msg_type }));
    // If this fails, the server goes on by itself a little later.
    this.store.api
      .resume(kernel.id, kernel.clientId, { last_seen: lastSeen, unanswered, notebook })
      .then(
        () => this.on({ type: 'reported', isRelayed: true }),
        error => isUnreachable(error) || this.on({ type: 'reported', isRelayed: false })
      );
  }
}
