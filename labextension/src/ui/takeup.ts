import { PageConfig } from '@jupyterlab/coreutils';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { Signal } from '@lumino/signaling';
import { place, type Stray } from '../model/placement';
import type { SessionModel } from '../model/session';
import type { UnsavedCell } from '../protocol';
import { cellWaitingFor, cellWithId, codeCells } from './cells';
import { Displays } from './displays';
import { Follower } from './follower';
import { closePromptsThatAreOver } from './prompts';
import { Saves } from './saves';

/** Views of one notebook share its cells and its connection, so only the first takes them up. */
const takers = new WeakMap<object, TakeUp>();

/** With either of these, the server has the notebook, and each page would add to the same cells. */
export function isLeftToOthers({ context }: NotebookPanel): boolean {
  return !!context.model.collaborative || PageConfig.getOption('serverSideExecution') === 'true';
}

/** Gives a notebook that has just opened the cells that run, wait, or finished unsaved. */
export class TakeUp {
  private readonly saves: Saves;
  private readonly displays: Displays;
  /** Runs that have just lost their cells, as Reload from Disk makes them. */
  private readonly lost = new Set<string>();
  /** The kernel whose cells have been asked for. */
  private asked: string | undefined;

  constructor(
    private readonly panel: NotebookPanel,
    private readonly model: SessionModel
  ) {
    this.saves = new Saves(panel, model.store.api, msgId => this.onLost(msgId));
    this.displays = new Displays(panel, (cellId, run) => this.follow(cellId, run));
    closePromptsThatAreOver(panel);
    model.changed.connect(this.onChanged, this);
    panel.disposed.connect(() => {
      Signal.clearData(this);
      if (takers.get(panel.context) === this) {
        takers.delete(panel.context);
      }
    });
  }

  /** Each goes below the cell that it was, or else at the end. */
  async addStrays(): Promise<void> {
    const strays = await this.takeUp(new Set(this.model.strays.map(run => run.msg_id)));
    const { content: notebook, context } = this.panel;
    const added = strays.map(run => {
      const edited = notebook.widgets.findIndex(cell => cell.model.id === run.cell_id);
      const index = edited < 0 ? notebook.widgets.length : edited + 1;
      const id = edited < 0 && /^[\w-]{1,64}$/.test(run.cell_id) ? run.cell_id : undefined;
      const fields = { id, cell_type: 'code', source: run.code, metadata: { trusted: true } };
      const cellId = context.model.sharedModel.insertCell(index, fields).getId();
      this.follow(cellId, run);
      return cellId;
    });
    this.show([], 0);
    const first = cellWithId(notebook, added[0]);
    if (first) {
      notebook.activeCellIndex = notebook.widgets.indexOf(first);
      await notebook.scrollToCell(first, 'smart');
    }
  }

  async dropStrays(): Promise<void> {
    const { strays, store } = this.model;
    this.show([], 0);
    if (this.asked) {
      await store.api.cellsSaved(this.asked, { saved: strays.map(run => run.msg_id) });
    }
  }

  private onChanged(): void {
    const { context } = this.panel;
    const kernelId = this.model.health?.kernel_id;
    if (!context.isReady || kernelId === this.asked || (takers.get(context) ?? this) !== this) {
      return;
    }
    takers.set(context, this);
    this.asked = kernelId;
    this.show([], 0);
    // The next word from the server is the cue to try again.
    this.takeUp().catch(() => (this.asked = undefined));
  }

  private onLost(msgId: string): void {
    if (!this.lost.size) {
      setTimeout(() => {
        const only = new Set([...this.lost, ...this.model.strays.map(run => run.msg_id)]);
        this.lost.clear();
        this.takeUp(only).catch(() => undefined);
      });
    }
    this.lost.add(msgId);
  }

  /** Returns the runs that no cell can show. `only` has msg_ids. */
  private async takeUp(only?: Set<string>): Promise<Stray[]> {
    const { asked, panel } = this;
    if (panel.isDisposed || (only && panel.sessionContext.session?.kernel?.id !== asked)) {
      return [];
    }
    const answer = asked && (await this.model.store.api.cells(asked));
    if (!answer || panel.isDisposed || asked !== this.asked) {
      return [];
    }
    const notebook = panel.content;
    const session = panel.sessionContext.session?.id;
    const runs = answer.cells.filter(run => (run.notebook ?? session) === session);
    const cells = codeCells(notebook).map(({ model }) => ({
      id: model.id,
      code: model.sharedModel.getSource()
    }));
    const placement = place(runs, cells, panel.context.model.nbformatMinor >= 5);
    const isWanted = (run: UnsavedCell) =>
      (only?.has(run.msg_id) ?? true) && !cellWaitingFor(notebook, run.msg_id);
    // Another kind of client may have run cells that were never this notebook's, and a user who
    // deletes a running cell needs no word of that.
    const isKnown = (run: UnsavedCell) =>
      only ? this.model.strays.some(stray => stray.msg_id === run.msg_id) : run.notebook;
    const strays: Stray[] = placement.strays
      .filter(run => run.state !== 'saved' && isWanted(run))
      .filter(run => isKnown(run) || cellWithId(notebook, run.cell_id));
    for (const [cellId, run] of [...placement.placed].filter(([, run]) => isWanted(run))) {
      if (run.state === 'saved') {
        this.displays.waitFor(cellId, run);
      } else if (this.fileIsNewer(cellId, run)) {
        strays.push({ ...run, cell_id: cellId, isOlderThanFile: true });
      } else {
        this.follow(cellId, run);
      }
    }
    this.show(strays, only ? this.model.forgotten : answer.forgotten);
    return strays;
  }

  /** The file may have the output of a later run, from nbconvert or git, and nobody else has that. */
  private fileIsNewer(cellId: string, run: UnsavedCell): boolean {
    const written = Date.parse(this.panel.context.contentsModel?.last_modified ?? '');
    const model = cellWithId(this.panel.content, cellId)?.model;
    const hasResult = Boolean(model?.executionCount && model.outputs.length);
    return run.state === 'finished' && hasResult && written > Date.parse(run.changed_at);
  }

  private follow(cellId: string, run: UnsavedCell): void {
    const { content: notebook, sessionContext } = this.panel;
    const [cell, kernel] = [cellWithId(notebook, cellId), sessionContext.session?.kernel];
    if (!cell || !kernel || cell.outputArea.future) {
      return;
    }
    const { executionCount, outputs, sharedModel } = cell.model;
    const hasItsCode = sharedModel.getSource().trim() === run.code.trim();
    const isInFile = hasItsCode && executionCount === run.execution_count && outputs.length;
    if (run.state !== 'saved' || isInFile) {
      new Follower(notebook, cell, run, kernel, this.saves);
    }
  }

  private show(strays: Stray[], forgotten: number): void {
    const { model } = this;
    if (strays.length || forgotten || model.strays.length || model.forgotten) {
      [model.strays, model.forgotten] = [strays, forgotten];
      model.changed.emit();
    }
  }
}
