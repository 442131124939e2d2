import type { NotebookPanel } from '@jupyterlab/notebook';
import type { KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';
import type { UnsavedCell } from '../protocol';

/** An update may overtake the list of cells. This many are remembered for that. */
const MOST_EARLY = 1000;

/** A file has no display ids, so a saved cell is taken up again when one of its own is updated. */
export class Displays {
  private readonly waiting = new Map<string, { cellId: string; run: UnsavedCell }>();
  private readonly updated = new Set<string>();

  constructor(
    panel: NotebookPanel,
    private readonly follow: (cellId: string, run: UnsavedCell) => void
  ) {
    panel.sessionContext.iopubMessage.connect(this.onMessage, this);
    panel.disposed.connect(() => Signal.clearData(this));
  }

  waitFor(cellId: string, run: UnsavedCell): void {
    this.waiting.set(run.msg_id, { cellId, run });
    this.wake();
  }

  private onMessage(_: unknown, message: KernelMessage.IMessage): void {
    const id = (message as KernelMessage.IDisplayDataMsg).content.transient?.display_id;
    if (id && !this.updated.has(id)) {
      if (this.updated.size >= MOST_EARLY) {
        this.updated.clear();
      }
      this.updated.add(id);
      this.wake();
    }
  }

  private wake(): void {
    for (const { cellId, run } of this.waiting.values()) {
      if (run.display_ids.some(id => this.updated.has(id))) {
        this.waiting.delete(run.msg_id);
        this.follow(cellId, run);
      }
    }
  }
}
