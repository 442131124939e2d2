import { CodeCell } from '@jupyterlab/cells';
import type { Notebook } from '@jupyterlab/notebook';
import type { Widget } from '@lumino/widgets';

export function codeCells(notebook: Notebook): CodeCell[] {
  return notebook.widgets.filter(cell => cell instanceof CodeCell);
}

/** A cell that is moved gets a new widget, so none is held for long. */
export function cellWithId(notebook: Notebook, id: unknown): CodeCell | undefined {
  const found = notebook.widgets.find(cell => cell.model.id === id);
  return found instanceof CodeCell ? found : undefined;
}

export function cellWaitingFor(notebook: Notebook, msgId: string): CodeCell | undefined {
  return codeCells(notebook).find(cell => cell.outputArea.future?.msg.header.msg_id === msgId);
}

export function showAsRunning(cell: CodeCell, isRunning: boolean): void {
  const count = cell.model.executionCount;
  if ('executionState' in cell.model) {
    cell.model.executionState = isRunning ? 'running' : 'idle';
  } else {
    // JupyterLab 4.2.
    cell.setPrompt(isRunning ? '*' : `${count ?? ''}`);
  }
}

/** Without the one that has just been answered in this page, which Lab takes away itself. */
export function inputBoxes(cell: CodeCell): Widget[] {
  return cell.outputArea.widgets
    .filter(w => w.hasClass('jp-OutputArea-stdin-item'))
    .filter(w => !w.hasClass('jp-OutputArea-stdin-hiding'));
}

export function closeInputBoxes(cell: CodeCell): void {
  inputBoxes(cell).forEach(box => box.dispose());
}
