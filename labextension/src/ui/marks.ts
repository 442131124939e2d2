import type { Cell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { TranslationBundle } from '@jupyterlab/translation';
import { Signal } from '@lumino/signaling';
import { markCells, type Mark } from '../model/cells';
import type { SessionModel } from '../model/session';
import { closeInputBoxes, codeCells } from './cells';

/** Marks cells in the page only. Nothing is written to the notebook's model. */
export class CellMarks {
  constructor(
    private readonly panel: NotebookPanel,
    private readonly model: SessionModel,
    private readonly trans: TranslationBundle,
    private readonly wanted: () => boolean
  ) {
    model.changed.connect(this.refresh, this);
    panel.content.modelContentChanged.connect(this.onEdit, this);
    panel.disposed.connect(() => Signal.clearData(this));
  }

  /** A cell that is moved gets a new widget, and one that is deleted or emptied is not wanted. */
  private onEdit(): void {
    if (this.model.health?.outstanding.rows) {
      this.model.changed.emit();
    }
  }

  private refresh(): void {
    const { health, incident } = this.model;
    if (!this.panel.context.isReady) {
      return;
    }
    const cells = codeCells(this.panel.content);
    const all = health?.outstanding.marks ?? incident?.marks;
    const edited = this.model.strays.map(run => run.cell_id);
    // This runs at each word from the server, so only the cells that it names are read.
    const named = new Set([...edited, ...(all ? [...all.died, ...all.not_run, ...all.stale] : [])]);
    const written = cells.filter(
      ({ model }) => named.has(model.id) && model.sharedModel.getSource().trim()
    );
    this.model.marked = markCells(all, new Set(written.map(cell => cell.model.id)), edited);
    for (const cell of cells) {
      const mark = this.model.marked.marks.get(cell.model.id);
      this.show(cell, this.wanted() ? mark : undefined);
      if (mark === 'died' && !cell.isPlaceholder() && cell.outputArea.future?.isDisposed) {
        // The box of an input() whose kernel is gone.
        closeInputBoxes(cell);
      }
    }
  }

  private show({ node }: Cell, mark: Mark | undefined): void {
    if (node.dataset.kernelRecovery === mark) {
      return;
    }
    if (mark) {
      const words = {
        died: this.model.incident
          ? this.trans.__('The kernel died in this cell')
          : this.trans.__('A restart cut this cell short'),
        'not-run': this.trans.__('Did not run'),
        stale: this.trans.__('Its results are no longer in the kernel'),
        edited: this.trans.__('The output of its last run here is not shown')
      };
      node.dataset.kernelRecovery = mark;
      node.setAttribute('aria-description', words[mark]);
    } else {
      delete node.dataset.kernelRecovery;
      node.removeAttribute('aria-description');
    }
  }
}
