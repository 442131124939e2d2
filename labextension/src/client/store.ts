import type { Event } from '@jupyterlab/services';
import { PromiseDelegate } from '@lumino/coreutils';
import { Poll } from '@lumino/polling';
import { Signal } from '@lumino/signaling';
import { HEALTH_EVENT, INCIDENT_EVENT, type Health, type Incident } from '../protocol';
import { isUnreachable, type Api } from './api';
import { SharedSets } from './shared';

const POLL_MS = 5000;
const MOST_INCIDENTS = 100;

/** What the server knows. Events are hints that arrive at once; one poll for all is the truth. */
export class Store {
  readonly changed = new Signal<this, void>(this);
  /** A death that happened while this page was open. */
  readonly died = new Signal<this, Incident>(this);
  /** The server answered a poll. True if the last one had failed, or the computer had slept. */
  readonly reached = new Signal<this, boolean>(this);
  readonly shared = new SharedSets();
  unreachable = false;
  /** Ids of the kernels that the server shut down for being idle. */
  culled = new Set<string>();
  /** Ids of those that it shut down for any reason. Any other that is gone went with its server. */
  shutDown = new Set<string>();

  private readonly healths = new Map<string, Health>();
  private readonly known = new Map<string, Incident>();
  /** When each object last changed by an event, which an answer asked for earlier must not undo. */
  private readonly heardAt = new Map<string, number>();
  /** Where each kernel stood at the last poll. Its incident changes when that does. */
  private stages = new Set<string>();
  private readonly poll: Poll = new Poll({
    auto: false,
    name: 'jupyter-kernel-recovery:store',
    factory: () => this.onPoll(),
    // No back-off: it is a poll that finds the server again after an outage.
    frequency: { interval: POLL_MS, backoff: false },
    standby: () => (this.requested ? 'never' : 'when-hidden'),
    linger: 0
  });
  /** For those who wait for a poll that has not yet begun. */
  private requested: PromiseDelegate<void> | null = null;
  private polledAt: number | null = null;

  constructor(
    readonly api: Api,
    events: Event.IManager
  ) {
    this.shared.changed.connect(() => this.changed.emit());
    events.stream.connect((_, event) => this.onEvent(event));
    document.addEventListener('visibilitychange', () => document.hidden || void this.refresh());
    window.addEventListener('online', () => void this.refresh());
    void this.refresh();
  }

  health(kernelId: string | undefined): Health | null {
    return this.healths.get(kernelId ?? '') ?? null;
  }

  incident(id: string | null | undefined): Incident | null {
    return this.known.get(id ?? '') ?? null;
  }

  get incidents(): Incident[] {
    return [...this.known.values()].sort((a, b) => b.time.localeCompare(a.time));
  }

  /** Settles after a poll that began after this call. `Poll.refresh` may join one under way. */
  refresh(): Promise<void> {
    if (!this.requested) {
      this.requested = new PromiseDelegate();
      void this.poll.schedule({ interval: Poll.IMMEDIATE, phase: 'refreshed' });
    }
    return this.requested.promise;
  }

  async loadIncidents(path?: string): Promise<Incident[]> {
    const asked = performance.now();
    const query = path === undefined ? { limit: `${MOST_INCIDENTS}` } : { path, limit: '1' };
    const incidents = await this.api.incidents(query);
    incidents.forEach(incident => this.takeIncident(incident, asked));
    this.changed.emit();
    return incidents;
  }

  async acknowledge(id: string): Promise<void> {
    this.takeIncident(await this.api.acknowledge(id), Infinity);
    this.changed.emit();
  }

  private async onPoll(): Promise<void> {
    const requested = this.requested;
    this.requested = null;
    const asked = performance.now();
    const first = this.polledAt === null;
    const afterGap =
      this.unreachable || (!first && Date.now() - (this.polledAt ?? 0) > 12 * POLL_MS);
    try {
      const kernels = await this.api.kernels();
      const listed = new Set(kernels.map(({ kernel_id }) => kernel_id));
      if ([...this.healths.keys()].some(id => !listed.has(id))) {
        const [culled, shutDown] = await Promise.all([this.api.culled(), this.api.shutDown()]);
        [this.culled, this.shutDown] = [new Set(culled), new Set(shutDown)];
      }
      this.unreachable = false;
      this.polledAt = Date.now();
      await this.takeHealths(kernels, asked, { refetch: afterGap, announce: !first });
      this.reached.emit(afterGap);
    } catch (error) {
      this.unreachable = isUnreachable(error);
    }
    this.changed.emit();
    requested?.resolve();
  }

  private async takeHealths(
    kernels: Health[],
    asked: number,
    options: { refetch: boolean; announce: boolean }
  ): Promise<void> {
    const current = (id: string) => (this.heardAt.get(id) ?? 0) < asked;
    [...this.healths.keys()].filter(current).forEach(id => this.healths.delete(id));
    kernels.filter(h => current(h.kernel_id)).forEach(h => this.healths.set(h.kernel_id, h));
    const stages = new Set<string>();
    for (const { incident_id: id, generation, phase, offer } of kernels) {
      const have = this.incident(id);
      const stage = `${id} ${generation} ${phase} ${offer?.time}`;
      const outdated = !this.stages.has(stage) || have?.recovery.state === 'restarting';
      if (id && (!have || outdated || options.refetch)) {
        this.takeIncident(await this.api.incident(id), asked, options.announce);
      }
      stages.add(stage);
    }
    this.stages = stages;
  }

  private takeIncident(incident: Incident, asked: number, announce = false): void {
    const isNew = !this.known.has(incident.id);
    if (isNew || (this.heardAt.get(incident.id) ?? 0) < asked) {
      this.known.set(incident.id, incident);
    }
    if (isNew && announce && !incident.acknowledged) {
      this.died.emit(incident);
    }
    const inUse = new Set([...this.healths.values()].map(health => health.incident_id));
    for (const { id } of this.incidents.slice(MOST_INCIDENTS).filter(i => !inUse.has(i.id))) {
      this.known.delete(id);
      this.heardAt.delete(id);
    }
  }

  private onEvent(event: Event.Emission): void {
    if (event.schema_id === HEALTH_EVENT) {
      const health = event as unknown as Health;
      this.heardAt.set(health.kernel_id, performance.now());
      this.healths.set(health.kernel_id, health);
      if (health.incident_id && !this.known.has(health.incident_id)) {
        void this.refresh();
      }
    } else if (event.schema_id === INCIDENT_EVENT) {
      const incident = event as unknown as Incident;
      const health = this.healths.get(incident.kernel_id);
      if (health && !this.known.has(incident.id) && incident.generation >= health.generation) {
        this.healths.set(health.kernel_id, { ...health, incident_id: incident.id });
      }
      this.takeIncident(incident, Infinity, true);
      this.heardAt.set(incident.id, performance.now());
    } else {
      return;
    }
    this.changed.emit();
  }
}
