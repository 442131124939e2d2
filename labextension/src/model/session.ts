import type { ISessionContext } from '@jupyterlab/apputils';
import { PageConfig } from '@jupyterlab/coreutils';
import { Signal } from '@lumino/signaling';
import { Link } from '../client/link';
import type { Store } from '../client/store';
import type { Health, Incident, Snapshot, Variables } from '../protocol';
import type { Stray } from './placement';
import type { Marked } from './cells';
import { FIRST_CONTACT, follow, type ContactEvent, type Sight } from './contact';
import type { Situation } from './situation';

/** The situation of one notebook or console, across its kernels and connections. */
export class SessionModel {
  readonly changed = new Signal<this, void>(this);
  restored: Variables | null = null;
  marked: Marked = { marks: new Map(), unwanted: 0 };
  continuing: Situation['continuing'] = null;
  strays: Stray[] = [];
  forgotten = 0;
  /** The name of the last kernel, which is still known after it has gone. */
  kernelName = '';

  private link: Link | null = null;
  private contact = FIRST_CONTACT;
  private kernelId = '';
  private lostServerIncident: string | null = null;
  /** The last that was heard of a kernel, until its end is explained or another takes its place. */
  private last: Health | null = null;
  private culled = false;
  private saved: Snapshot | null = null;
  private memoryIsNews = false;

  constructor(
    readonly context: ISessionContext,
    readonly store: Store,
    /** The server is to keep its cells' output, until a page has saved it. */
    readonly keepsCells: boolean
  ) {
    store.changed.connect(this.update, this);
    context.kernelChanged.connect(this.onKernelChanged, this);
    context.statusChanged.connect(this.onStatusChanged, this);
    this.onKernelChanged();
  }

  get health(): Health | null {
    return this.store.health(this.context.session?.kernel?.id);
  }

  get incident(): Incident | null {
    return this.store.incident(this.health ? this.health.incident_id : this.lostServerIncident);
  }

  get isBusy(): boolean {
    return this.context.session?.kernel?.status === 'busy';
  }

  /** Its kernel was culled, was shut down during an outage, or went with its server or gateway. */
  get isGone(): boolean {
    const { says } = this.contact;
    return (
      !this.health && (this.culled || ['started-over', 'shut-down', 'vanished'].includes(says))
    );
  }

  get situation(): Situation {
    const { health, incident, restored, continuing, culled, memoryIsNews, strays, forgotten } =
      this;
    const offer = `offer ${health?.offer?.time}`;
    const dismissed = new Set([
      ...this.store.shared.get(this.dismissals),
      ...(this.store.shared.get(offer).size ? [offer] : [])
    ]);
    return {
      health,
      incident,
      contact: this.contact.says,
      isBehindGateway: isBehindGateway(),
      strays,
      forgotten,
      restored,
      dismissed,
      continuing,
      culled,
      left: this.isGone && (culled || this.contact.says !== 'shut-down') ? this.saved : null,
      memoryIsNews,
      marks: new Set(this.marked.marks.values()),
      toDo: Math.max(0, (health?.outstanding.rows ?? 0) - this.marked.unwanted),
      now: Date.now()
    };
  }

  async dismiss(key: string | undefined): Promise<void> {
    const { incident, store } = this;
    const isOffer = key?.startsWith('offer ');
    if (key && isOffer) {
      store.shared.add(key, 'dismissed');
    } else if (key === 'contact' || key === 'restored' || key === incident?.id) {
      this.tell({ type: 'dismissed' });
      this.restored = null;
      this.culled &&= key !== 'contact';
    } else if (key) {
      store.shared.add(this.dismissals, key);
    }
    this.changed.emit();
    // Other banners leave the incident unread, so that its outcome is still shown.
    const told = isOffer || key === incident?.id || (key === 'contact' && !this.health);
    if (incident && !incident.acknowledged && told) {
      await store.acknowledge(incident.id);
    }
  }

  /** After the poll, which would otherwise take it for an earlier kernel's. */
  async showRestored(variables: Variables): Promise<void> {
    await this.store.refresh();
    this.restored = variables;
    this.culled = false;
    this.changed.emit();
  }

  retry(): Promise<void> {
    this.link?.retry();
    return this.store.refresh();
  }

  dispose(): void {
    this.link?.dispose();
    Signal.clearData(this);
  }

  /** Names the shared set of banners that were dismissed for this kernel process. */
  private get dismissals(): string {
    return `dismissed ${this.health?.kernel_id} ${this.health?.generation}`;
  }

  private onKernelChanged(): void {
    const kernel = this.context.session?.kernel ?? null;
    if (kernel === (this.link?.kernel ?? null)) {
      return;
    }
    this.link?.dispose();
    const notebook = this.keepsCells ? (this.context.session?.id ?? '') : '';
    this.link = kernel && new Link(kernel, this.store, notebook);
    this.link?.changed.connect(this.update, this);
    this.link?.heard.connect(() => this.tell({ type: 'heard' }), this);
    this.link?.cellSent.connect(() => this.tell({ type: 'cell-sent' }), this);
    this.restored = null;
    if (kernel) {
      this.kernelName = kernel.name;
      this.kernelId = kernel.id;
      this.contact = { ...FIRST_CONTACT, poll: this.contact.poll };
    }
    void this.store.refresh();
    this.update();
  }

  private onStatusChanged(_: unknown, status: string): void {
    if (status === 'restarting' || status === 'autorestarting') {
      this.tell({ type: 'restarting' });
    }
    // The events socket may be down, or slower.
    if (status === 'autorestarting') {
      void this.store.refresh();
    }
  }

  private tell(event: ContactEvent): void {
    const before = this.contact;
    const { says, poll } = (this.contact = follow(before, event));
    if (poll !== before.poll) {
      void this.store.refresh().then(() => this.tell({ type: 'polled', poll }));
    }
    if (says !== before.says) {
      if ((says === 'started-over' || says === 'vanished') && !this.health) {
        void this.findLostServer();
      }
      this.changed.emit();
    }
  }

  private update(): void {
    const { health, store, kernelId } = this;
    this.followKernel();
    // Lab may let go of a kernel before we have heard why.
    const listed = store.health(kernelId);
    const sight: Sight = {
      isReachable: !store.unreachable,
      line: this.link?.line ?? 'up',
      generation: listed?.generation ?? null,
      isRunning: health?.verdict === 'live' && health.phase === 'running',
      wasShutDown: store.shutDown.has(kernelId),
      isBehindGateway: isBehindGateway()
    };
    this.tell({ type: 'seen', sight });
    if (health?.verdict === 'live') {
      store.shared.remove(this.dismissals, 'not-responding');
      store.shared.remove(this.dismissals, 'stopped');
    }
    if (health && !health.trouble) {
      store.shared.remove(this.dismissals, 'trouble');
    }
    if (health?.memory?.level === 'ok') {
      store.shared.remove(this.dismissals, 'low-memory');
    }
    this.changed.emit();
  }

  private followKernel(): void {
    const { health, last } = this;
    const isSame = health?.kernel_id === last?.kernel_id && health?.generation === last?.generation;
    if (last && !isSame && this.store.culled.has(last.kernel_id)) {
      this.culled = true;
      this.last = null;
    } else if (health && last && (!isSame || (last.offer && !health.offer))) {
      this.culled = false;
    }
    if (health && last && health.generation !== last.generation) {
      this.restored = null;
    }
    if (!isSame || health?.phase !== 'running') {
      this.memoryIsNews = false;
    } else if (last?.phase === 'running' && last.memory?.level === 'ok') {
      this.memoryIsNews = true;
    }
    if (health) {
      this.last = health;
      this.saved = health.snapshot?.variables ? health.snapshot : health.offer;
    }
  }

  private async findLostServer(): Promise<void> {
    const [newest] = await this.store.loadIncidents(this.context.path).catch(() => []);
    const wasItsEnd = newest?.kernel_id === this.kernelId && newest.recovery.state === 'stopped';
    const explains = this.contact.says === 'vanished' ? wasItsEnd : newest?.cause === 'server_lost';
    this.lostServerIncident = newest && explains ? newest.id : null;
    this.changed.emit();
  }
}

function isBehindGateway(): boolean {
  return PageConfig.getOption('kernelRecoveryGateway') === 'true';
}
