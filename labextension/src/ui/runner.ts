import { InputDialog, type MainAreaWidget } from '@jupyterlab/apputils';
import { CodeCell } from '@jupyterlab/cells';
import { ConsolePanel } from '@jupyterlab/console';
import { NotebookPanel } from '@jupyterlab/notebook';
import { KernelMessage } from '@jupyterlab/services';
import type { TranslationBundle } from '@jupyterlab/translation';
import type { JSONObject } from '@lumino/coreutils';
import type { SessionModel } from '../model/session';
import type { Plan, Row } from '../protocol';
import { codeCells } from './cells';
import { askAbout } from './plan';

type Reply = Awaited<ReturnType<typeof CodeCell.execute>>;

/** Shows the plan of one notebook or console, and runs the rows that the user leaves ticked. */
export class Runner {
  constructor(
    private readonly widget: MainAreaWidget,
    private readonly model: SessionModel,
    private readonly trans: TranslationBundle
  ) {}

  async offer(kernelId: string): Promise<void> {
    const plan = await this.plan(kernelId);
    await this.model.store.refresh();
    const kernel = this.kernelNow;
    const rows = await askAbout(plan, this.trans);
    this.widget.activate();
    if (rows === 'leave-out') {
      return this.model.store.api.leaveOutCells(kernelId);
    }
    // Nothing may come between the remakes, since each hands values on to the next.
    const remakes = rows.filter(row => row.kind === 'remake');
    const batches = [remakes, ...rows.slice(remakes.length).map(row => [row])];
    try {
      let done = 0;
      for (const batch of batches.filter(batch => batch.length)) {
        this.show({ done, of: rows.length });
        if (!(await this.runBatch(await this.stillWanted(batch, kernelId, kernel), kernel))) {
          return;
        }
        done += batch.length;
      }
    } catch (error) {
      // Lab cancels a cell whose notebook is closed, or whose kernel goes.
      if (!(error as Error).message.startsWith('Canceled')) {
        throw error;
      }
    } finally {
      await this.model.store.refresh();
      this.show(null);
    }
  }

  private get kernelNow(): string {
    const { health } = this.model;
    return `${health?.kernel_id} ${health?.generation} ${health?.phase}`;
  }

  private get cells(): CodeCell[] | undefined {
    const { widget } = this;
    return widget instanceof NotebookPanel ? codeCells(widget.content) : undefined;
  }

  private plan(kernelId: string): Promise<Plan> {
    const cells = this.cells?.map(({ model }) => ({
      id: model.id,
      code: model.sharedModel.getSource()
    }));
    return this.model.store.api.plan(kernelId, cells && { cells });
  }

  private show(continuing: SessionModel['continuing']): void {
    this.model.continuing = continuing;
    this.model.changed.emit();
  }

  /** The page, another browser or a death may have overtaken what the user saw. */
  private async stillWanted(batch: Row[], kernelId: string, kernel: string): Promise<Row[]> {
    const shown = new Map(batch.map(row => [row.id, row.code]));
    const rows = (await this.plan(kernelId)).rows.filter(row => shown.has(row.id));
    if (kernel !== this.kernelNow || rows.some(row => row.code !== shown.get(row.id))) {
      throw new Error(
        this.trans.__('The plan was stopped, because a cell or the kernel has changed since.')
      );
    }
    if (rows.length < batch.length && this.model.isBusy) {
      throw new Error(
        this.trans.__('The plan was stopped, because its next cell is already running.')
      );
    }
    return this.widget.isDisposed ? [] : rows;
  }

  /** False if the plan is to stop. */
  private async runBatch(rows: Row[], kernel: string): Promise<boolean> {
    const replies = await Promise.all(rows.map(row => this.run(row)));
    for (const [index, row] of rows.entries()) {
      const content = replies[index]?.content;
      const error = content?.status === 'error' ? content : null;
      const isExpected = error && row.may_fail && !/^(Keyboard|Kernel|Memory)/.test(error.ename);
      if (content?.status !== 'ok' && !isExpected) {
        if (error && !/^(KernelDied|KernelStopped|KeyboardInterrupt)$/.test(error.ename)) {
          await this.reveal(row);
          const words = this.trans.__('The plan stopped at an error:');
          throw new Error(`${words} ${error.ename}: ${error.evalue}`);
        }
        return false;
      }
    }
    return kernel === this.kernelNow && !this.widget.isDisposed;
  }

  private cellOf(row: Row): CodeCell | undefined {
    return this.cells?.find(cell => cell.model.id === row.cell_id);
  }

  private async reveal(row: Row): Promise<void> {
    const cell = this.cellOf(row);
    if (cell && this.widget instanceof NotebookPanel) {
      await this.widget.content.scrollToCell(cell, 'smart');
    }
  }

  private run(row: Row): Promise<Reply> {
    const { widget } = this;
    const code = row.code ?? '';
    // By this tag, Lab asks the kernel not to abort what is queued behind an error.
    const tags = row.may_fail ? ['raises-exception'] : [];
    const metadata = { kernel_recovery: { ...row.replay }, tags };
    let cell = this.cellOf(row);
    if (widget instanceof ConsolePanel) {
      cell = widget.console.createCodeCell();
      cell.model.sharedModel.setSource(code);
      widget.console.addCell(cell);
    }
    return cell?.model.sharedModel.getSource().trim() === code.trim()
      ? CodeCell.execute(cell, this.model.context, metadata)
      : this.runAside(row, { ...metadata, cellId: row.cell_id });
  }

  /** The page no longer has this code. Its output goes only where that of its last run still is. */
  private async runAside(row: Row, metadata: JSONObject): Promise<Reply> {
    const kernel = this.model.context.session?.kernel;
    const request = { code: row.code ?? '', stop_on_error: !row.may_fail };
    const future = kernel?.requestExecute(request, true, metadata);
    const cell = this.cellOf(row);
    if (future && cell && cell.model.executionCount === row.cell) {
      cell.outputArea.future = future;
    } else if (future) {
      future.onStdin = async message => {
        if (KernelMessage.isInputRequestMsg(message)) {
          const { prompt: title, password } = message.content;
          const ask = password
            ? InputDialog.getPassword({ title })
            : InputDialog.getText({ title });
          const { value } = await ask;
          future.sendInputReply({ status: 'ok', value: value ?? '' }, message.header);
        }
      };
    }
    return future?.done;
  }
}
