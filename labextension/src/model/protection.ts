import { Throttler } from '@lumino/polling';
import { Signal } from '@lumino/signaling';
import type { Snapshot, VariableSize } from '../protocol';
import type { SessionModel } from './session';

const PAUSE_MS = 500;
/** A change in the kernel's size, in bytes, that is worth asking it again. */
const STEP = 8 * 2 ** 20;

/** One kernel's largest variables and timeline. They are fetched only while `isWanted`. */
export class ProtectionModel {
  readonly changed = new Signal<this, void>(this);
  /** Undefined until the kernel has been asked; null if it cannot say. */
  largest: VariableSize[] | null | undefined;
  snapshots: Snapshot[] | undefined;
  /** What became of the last "Save now". */
  saving:
    | { state: 'busy' }
    | { state: 'saved'; asOf: number }
    | { state: 'refused'; why: string }
    | null = null;

  /** All that, by changing, outdates what was fetched. */
  private fetchedAt = '';
  private cellsRun = 0;
  private readonly fetcher = new Throttler(() => this.fetch(), PAUSE_MS);

  constructor(
    readonly session: SessionModel,
    private readonly isWanted: () => boolean
  ) {
    session.changed.connect(this.refresh, this);
    session.context.iopubMessage.connect((_, { header, parent_header }) => {
      if (
        header.msg_type === 'status' &&
        'msg_type' in parent_header &&
        parent_header.msg_type === 'execute_request'
      ) {
        this.cellsRun++;
        this.refresh();
      }
    }, this);
  }

  refresh(): void {
    if (this.isWanted()) {
      this.changed.emit();
      if (this.moment !== this.fetchedAt) {
        this.fetcher.invoke().catch(() => undefined);
      }
    }
  }

  async save(): Promise<void> {
    const { health, store } = this.session;
    if (!health || this.saving?.state === 'busy') {
      return;
    }
    this.saving = { state: 'busy' };
    this.changed.emit();
    this.saving = await store.api.save(health.kernel_id).then(
      ({ as_of }) => ({ state: 'saved', asOf: as_of }) as const,
      ({ message }: Error) => ({ state: 'refused', why: message }) as const
    );
    this.refresh();
  }

  dispose(): void {
    this.fetcher.dispose();
    Signal.clearData(this);
  }

  private get moment(): string {
    const { kernel_id, generation, phase, snapshot, offer, memory } = this.session.health ?? {};
    const size = Math.round((memory?.used_bytes ?? 0) / STEP);
    return [kernel_id, generation, phase, snapshot?.id, offer?.id, size, this.cellsRun].join();
  }

  private async fetch(): Promise<void> {
    const { health, store } = this.session;
    const { moment } = this;
    if (health) {
      const { kernel_id: id } = health;
      await Promise.all([
        store.api.snapshots(id).then(({ snapshots }) => this.take({ snapshots })),
        store.api.largest(id).then(({ largest }) => this.take({ largest }))
      ]);
    }
    this.fetchedAt = moment;
    // Once the throttler has finished with this call.
    setTimeout(() => this.fetcher.isDisposed || this.refresh(), PAUSE_MS);
  }

  private take(fetched: Partial<Pick<ProtectionModel, 'snapshots' | 'largest'>>): void {
    Object.assign(this, fetched);
    this.changed.emit();
  }
}
