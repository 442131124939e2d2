import { CodeCell, type Cell } from '@jupyterlab/cells';
import { NotebookActions, type Notebook } from '@jupyterlab/notebook';
import type { TranslationBundle } from '@jupyterlab/translation';
import { Signal } from '@lumino/signaling';
import { markCells, type Mark } from '../model/cells';
import type { SessionModel } from '../model/session';

/** Marks cells in the page only. Nothing is written to the notebook's model. */
export class CellMarks {
  constructor(
    private readonly notebook: Notebook,
    private readonly model: SessionModel,
    private readonly trans: TranslationBundle,
    private readonly wanted: () => boolean
  ) {
    model.changed.connect(this.refresh, this);
    NotebookActions.executionScheduled.connect(this.onRun, this);
    // A cell that was sent just before we heard of the death is only seen to end.
    NotebookActions.executed.connect((_, ran) => ran.success && this.onRun(_, ran), this);
    notebook.disposed.connect(() => Signal.clearData(this));
  }

  private onRun(_: unknown, { notebook, cell }: { notebook: Notebook; cell: Cell }): void {
    const { incident, store } = this.model;
    if (notebook.model === this.notebook.model && incident) {
      store.shared.add(incident.id, cell.model.id);
    }
  }

  private refresh(): void {
    const { incident, store } = this.model;
    const all = markCells(incident, store.shared.get(incident?.id ?? ''));
    const marks = (this.model.marks = new Map<string, Mark>());
    for (const cell of this.notebook.widgets.filter(cell => cell instanceof CodeCell)) {
      const mark = all.get(cell.model.id);
      if (mark) {
        marks.set(cell.model.id, mark);
      }
      this.show(cell, this.wanted() ? mark : undefined);
      if (mark === 'died' && !cell.isPlaceholder()) {
        // The box of an input() whose kernel is gone.
        cell.outputArea.widgets
          .filter(w => w.hasClass('jp-OutputArea-stdin-item'))
          .forEach(w => w.dispose());
      }
    }
  }

  private show({ node }: Cell, mark: Mark | undefined): void {
    if (node.dataset.kernelRecovery === mark) {
      return;
    }
    if (mark) {
      const words = {
        died: this.trans.__('The kernel died in this cell'),
        'not-run': this.trans.__('Did not run'),
        stale: this.trans.__('Its results are no longer in the kernel')
      };
      node.dataset.kernelRecovery = mark;
      node.setAttribute('aria-description', words[mark]);
    } else {
      delete node.dataset.kernelRecovery;
      node.removeAttribute('aria-description');
    }
  }
}
