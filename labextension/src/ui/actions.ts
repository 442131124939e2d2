import { Dialog, showDialog, type MainAreaWidget } from '@jupyterlab/apputils';
import { NotebookActions, NotebookPanel } from '@jupyterlab/notebook';
import type { TranslationBundle } from '@jupyterlab/translation';
import { chooseBanner, type Action } from '../model/banner';
import type { Mark } from '../model/cells';
import type { SessionModel } from '../model/session';
import { showDetails } from './details';

const MARK_OF: Partial<Record<Action, Mark>> = {
  'go-to-cell': 'died',
  'run-not-run': 'not-run',
  'run-lost': 'stale'
};

/** What the banner's buttons and the palette's commands do, for one notebook or console. */
export class Actions {
  constructor(
    readonly widget: MainAreaWidget,
    readonly model: SessionModel,
    private readonly trans: TranslationBundle
  ) {}

  can(action: Action): boolean {
    const { health, incident, situation } = this.model;
    const mark = MARK_OF[action];
    if (mark) {
      return situation.marks.has(mark);
    }
    const possible: Partial<Record<Action, unknown>> = {
      restart: situation.contact !== 'lost' && (health ?? this.model.kernelName),
      restore: health?.offer,
      'start-clean': health?.offer ?? health?.phase === 'restoring',
      details: incident,
      reconnect: situation.contact === 'lost',
      dismiss: chooseBanner(situation, this.trans)?.key
    };
    return Boolean(possible[action]);
  }

  async run(action: Action): Promise<void> {
    const { model, trans } = this;
    const { health, incident, store } = model;
    if (action === 'restart') {
      await this.restart();
    } else if (action === 'restore') {
      await this.restore();
    } else if (action === 'start-clean' && health) {
      await store.api.declineRestore(health.kernel_id);
    } else if (action === 'details' && incident) {
      await showDetails(await store.api.incident(incident.id).catch(() => incident), trans);
    } else if (action === 'reconnect') {
      await store.refresh();
    } else if (action === 'dismiss') {
      await model.dismiss(chooseBanner(model.situation, trans)?.key);
    } else {
      await this.actOnCells(action);
    }
  }

  private async restart(): Promise<void> {
    const { health, context, kernelName } = this.model;
    if (!health) {
      // Until Lab has seen that the old session is gone, it would try to change that one.
      await context.sessionManager.refreshRunning();
      await context.changeKernel({ name: kernelName });
      return;
    }
    if (
      health.phase !== 'stopped' &&
      !(await this.confirmRestart(health.verdict === 'unverifiable'))
    ) {
      return;
    }
    await context.restartKernel();
    // The stock restart always starts clean, and leaves a stopped kernel's snapshot on offer.
    if (health.phase === 'stopped' && health.snapshot?.variables) {
      await this.restore();
    }
  }

  private async confirmRestart(unverifiable: boolean): Promise<boolean> {
    const { trans } = this;
    const { button } = await showDialog({
      title: trans.__('Restart kernel?'),
      body: unverifiable
        ? trans.__(
            'The new kernel starts without your variables. The old one may still be running, and may go on with its work.'
          )
        : trans.__('The new kernel starts without your variables.'),
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: trans.__('Restart') })]
    });
    return button.accept;
  }

  private async restore(): Promise<void> {
    const { model } = this;
    if (model.health) {
      model.restored = await model.store.api.restore(model.health.kernel_id);
      await model.store.refresh();
    }
  }

  private async actOnCells(action: Action): Promise<void> {
    const mark = MARK_OF[action];
    if (!mark || !(this.widget instanceof NotebookPanel)) {
      return;
    }
    const notebook = this.widget.content;
    const cells = notebook.widgets.filter(cell => this.model.marks.get(cell.model.id) === mark);
    if (action !== 'go-to-cell') {
      await NotebookActions.runCells(notebook, cells, this.model.context);
    } else if (cells[0]) {
      notebook.activeCellIndex = notebook.widgets.indexOf(cells[0]);
      await notebook.scrollToCell(cells[0], 'center');
      notebook.activate();
    }
  }
}
