import type { CodeCell } from '@jupyterlab/cells';
import type { IOutput } from '@jupyterlab/nbformat';
import type { Notebook } from '@jupyterlab/notebook';
import type { Kernel, KernelMessage } from '@jupyterlab/services';
import { about, follow, type CellFuture } from '../client/messages';
import { fillGap, missingAt } from '../model/gaps';
import type { UnsavedCell } from '../protocol';
import { cellWithId, showAsRunning } from './cells';
import type { Saves } from './saves';

/** Shows one run in one cell, as if this page had sent it. The cell is untouched until it comes. */
export class Follower {
  private readonly future: CellFuture;
  private readonly cellId: string;
  private hasBegun = false;
  /** What the file had of this run, and whether the file was trusted. */
  private saved: IOutput[] = [];
  private wasTrusted = true;

  constructor(
    private readonly notebook: Notebook,
    cell: CodeCell,
    private readonly run: UnsavedCell,
    kernel: Kernel.IKernelConnection,
    private readonly saves: Saves
  ) {
    this.cellId = cell.model.id;
    this.future = follow(kernel, run.msg_id, this.cellId);
    this.future.registerMessageHook(message => this.onMessage(message));
    this.future.done.then(
      reply => this.end(reply),
      () => this.end(null)
    );
    showAsRunning(cell, run.status === null);
  }

  /** Unless the user has run it since. */
  private get cell(): CodeCell | undefined {
    const cell = this.notebook.isDisposed ? undefined : cellWithId(this.notebook, this.cellId);
    return (cell?.outputArea.future ?? this.future) === this.future ? cell : undefined;
  }

  /** False if Lab is not to show it. */
  private onMessage(message: KernelMessage.IIOPubMessage): boolean {
    const { kind, start_is_in_file } = about(message);
    if (kind === 'replay' && !this.hasBegun) {
      this.begin(Boolean(start_is_in_file));
    } else if (message.header.msg_type === 'display_data' && this.saved.length) {
      const note = { ...message.content, output_type: 'display_data' } as IOutput;
      const model = missingAt(note) === undefined ? undefined : this.cell?.model;
      if (model) {
        model.trusted = this.wasTrusted;
        fillGap(model.outputs.toJSON(), note, this.saved).forEach(each => model.outputs.add(each));
        return false;
      }
    }
    return true;
  }

  private begin(startIsInFile: boolean): void {
    const { cell, run } = this;
    if (cell?.model.sharedModel.getSource().trim() !== run.code.trim()) {
      this.future.dispose();
      this.saves.onLost(run.msg_id);
      return;
    }
    const { model } = cell;
    this.hasBegun = true;
    if (startIsInFile && run.truncated) {
      [this.saved, this.wasTrusted] = [model.outputs.toJSON(), model.trusted];
    }
    model.sharedModel.transact(() => model.clearExecution(), false);
    showAsRunning(cell, true);
    cell.outputArea.future = this.future;
    this.saves.shows(this.cellId, this.future);
  }

  private end(reply: KernelMessage.IExecuteReplyMsg | null): void {
    const { cell } = this;
    this.saved = [];
    if (cell) {
      if (reply && this.hasBegun) {
        cell.model.executionCount = reply.content.execution_count;
      }
      showAsRunning(cell, false);
    }
  }
}
