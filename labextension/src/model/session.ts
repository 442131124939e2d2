import type { ISessionContext } from '@jupyterlab/apputils';
import { Signal } from '@lumino/signaling';
import { Link } from '../client/link';
import type { Store } from '../client/store';
import type { Health, Incident, Variables } from '../protocol';
import type { Situation } from './banner';
import type { Mark } from './cells';

/** The situation of one notebook or console, across its kernels and connections. */
export class SessionModel {
  readonly changed = new Signal<this, void>(this);
  restored: Variables | null = null;
  marks = new Map<string, Mark>();
  /** The name of the last kernel, which is still known after it has gone. */
  kernelName = '';

  private link: Link | null = null;
  private contact: Situation['contact'] = 'fine';
  /** The kernel as it was when contact was last good. */
  private before: Health | null = null;
  private lostServerIncident: string | null = null;

  constructor(
    readonly context: ISessionContext,
    readonly store: Store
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

  get situation(): Situation {
    const { health, incident, contact, restored } = this;
    const offer = `offer ${health?.offer?.time}`;
    const dismissed = new Set([
      ...this.store.shared.get(this.dismissals),
      ...(this.store.shared.get(offer).size ? [offer] : [])
    ]);
    return {
      health,
      incident,
      contact,
      restored,
      dismissed,
      marks: new Set(this.marks.values()),
      now: Date.now()
    };
  }

  async dismiss(key: string | undefined): Promise<void> {
    const { incident, store } = this;
    const isOffer = key?.startsWith('offer ');
    if (key && isOffer) {
      store.shared.add(key, 'dismissed');
    } else if (key === 'contact' || key === 'restored' || key === incident?.id) {
      this.contact = this.contact === 'lost' ? 'lost' : 'fine';
      this.restored = null;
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
    this.link = kernel && new Link(kernel, this.store);
    this.link?.changed.connect(this.update, this);
    this.link?.cellSent.connect(this.onCellSent, this);
    this.restored = null;
    if (kernel) {
      this.kernelName = kernel.name;
      this.contact = 'fine';
      this.before = null;
      void this.store.refresh();
    }
    this.update();
  }

  private onStatusChanged(_: unknown, status: string): void {
    // The events socket may be down, or slower.
    if (status === 'autorestarting') {
      void this.store.refresh();
    }
  }

  private onCellSent(): void {
    if (this.contact === 'resumed') {
      this.contact = 'fine';
      this.changed.emit();
    }
  }

  private update(): void {
    const { health, store, before } = this;
    if (before && (store.unreachable || (this.link?.down && health))) {
      this.contact = 'lost';
    } else if (this.contact === 'lost') {
      this.contact =
        health?.generation === before?.generation && health?.verdict !== 'exited'
          ? 'resumed'
          : 'started-over';
      if (!health) {
        void this.findLostServer();
      }
    } else if (health && before && health.generation !== before.generation) {
      this.contact = 'fine';
      this.restored = null;
    }
    if (this.contact !== 'lost') {
      this.before = health;
    }
    if (health?.verdict === 'live') {
      store.shared.remove(this.dismissals, 'not-responding');
      store.shared.remove(this.dismissals, 'stopped');
    }
    if (health?.memory?.level === 'ok') {
      store.shared.remove(this.dismissals, 'low-memory');
    }
    this.changed.emit();
  }

  private async findLostServer(): Promise<void> {
    const [newest] = await this.store.loadIncidents(this.context.path).catch(() => []);
    this.lostServerIncident = newest?.cause === 'server_lost' ? newest.id : null;
    this.changed.emit();
  }
}
