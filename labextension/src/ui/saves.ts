import type { DocumentRegistry } from '@jupyterlab/docregistry';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { Kernel } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';
import type { Api } from '../client/api';
import type { CellFuture } from '../client/messages';
import type { SavedCells } from '../protocol';
import { cellWithId } from './cells';

const MOST_CELLS = 10_000;

/** Tells the server which runs are in the file, so that it keeps them no longer. */
export class Saves {
  /** The last run that each cell has shown in this page, by cell id. */
  private readonly shown = new Map<string, { msgId: string; isOver: boolean }>();
  /** As they were when the save under way read the notebook. */
  private saving: SavedCells | null = null;

  /** `onLost` is given each run that its cell stops showing before it is over. */
  constructor(
    private readonly panel: NotebookPanel,
    private readonly api: Api,
    readonly onLost: (msgId: string) => void
  ) {
    panel.context.saveState.connect(this.onSave, this);
    panel.sessionContext.kernelChanged.connect(this.onKernelChanged, this);
    panel.disposed.connect(() => Signal.clearData(this));
    this.onKernelChanged();
  }

  shows(cellId: string, future: CellFuture): void {
    const run = { msgId: future.msg.header.msg_id, isOver: false };
    this.shown.set(cellId, run);
    future.done.then(
      () => (run.isOver = true),
      () => {
        // A user who restarts the kernel has seen all that there is to see of it.
        run.isOver = this.panel.sessionContext.session?.kernel?.status === 'restarting';
        if (!run.isOver && this.shown.get(cellId) === run) {
          this.shown.delete(cellId);
          this.onLost(run.msgId);
        }
      }
    );
  }

  private onKernelChanged(): void {
    this.panel.sessionContext.session?.kernel?.anyMessage.connect(this.onMessage, this);
  }

  private onMessage(_: unknown, { msg, direction }: Kernel.IAnyMessageArgs): void {
    if (direction === 'send' && msg.header.msg_type === 'execute_request') {
      // By then, Lab has given the cell its future.
      queueMicrotask(() => {
        const { cellId, kernel_recovery: isRowOfPlan } = msg.metadata;
        const cell = cellWithId(this.panel.content, cellId);
        if (cell?.outputArea.future?.msg === msg) {
          this.shows(cell.model.id, cell.outputArea.future);
        } else if (isRowOfPlan && typeof cellId === 'string') {
          this.shown.set(cellId, { msgId: msg.header.msg_id, isOver: true });
        }
      });
    }
  }

  private onSave(_: unknown, state: DocumentRegistry.SaveState): void {
    const kernel = this.panel.sessionContext.session?.kernel;
    const runs = [...this.shown.values()].slice(-MOST_CELLS);
    const ids = (isOver: boolean) => runs.filter(run => run.isOver === isOver).map(r => r.msgId);
    if (state === 'started') {
      this.saving = runs.length ? { saved: ids(true), saved_in_part: ids(false) } : null;
    } else if (state === 'completed' && kernel && this.saving) {
      // If this fails, the next page to open gets the same output again, in place of itself.
      this.api.cellsSaved(kernel.id, this.saving).catch(() => undefined);
    }
  }
}
