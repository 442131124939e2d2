import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import {
  ISessionContextDialogs,
  type ISessionContext,
  type MainAreaWidget
} from '@jupyterlab/apputils';
import { IConsoleTracker } from '@jupyterlab/console';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { SessionModel } from '../model/session';
import { Actions } from '../ui/actions';
import { BannerWidget } from '../ui/banner';
import { CellMarks } from '../ui/marks';
import {
  askTrulyBeforeRestart,
  releaseCellsOfLostKernels,
  showStoppedAsDisconnected,
  suppressRestartDialog
} from '../ui/stock';
import { isLeftToOthers } from '../ui/takeup';
import { IRecovery, isOn, PLUGIN } from './tokens';

export const banners: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:banners`,
  description: 'Puts a banner on each notebook and console, and marks cells.',
  autoStart: true,
  requires: [IRecovery],
  optional: [INotebookTracker, IConsoleTracker, ISessionContextDialogs],
  activate: (
    _,
    recovery: IRecovery,
    notebooks: INotebookTracker | null,
    consoles: IConsoleTracker | null,
    dialogs: ISessionContextDialogs | null
  ) => {
    const { store, trans, sessions } = recovery;
    const attach = (widget: MainAreaWidget & { sessionContext: ISessionContext }) => {
      const keepsCells = widget instanceof NotebookPanel && !isLeftToOthers(widget);
      const model = new SessionModel(widget.sessionContext, store, keepsCells);
      const actions = new Actions(widget, model, dialogs, trans);
      if (widget instanceof NotebookPanel) {
        new CellMarks(widget, model, trans, () => isOn(recovery, 'markCells'));
        void widget.context.ready.then(() => model.changed.emit());
        suppressRestartDialog(model);
        releaseCellsOfLostKernels(widget.content, model);
      }
      showStoppedAsDisconnected(model);
      widget.contentHeader.addWidget(
        new BannerWidget(model, action => void actions.run(action), trans)
      );
      sessions.set(widget, actions);
      widget.disposed.connect(() => {
        sessions.delete(widget);
        model.dispose();
      });
    };
    if (dialogs) {
      askTrulyBeforeRestart(dialogs, sessions);
    }
    notebooks?.forEach(attach);
    notebooks?.widgetAdded.connect((_, widget) => attach(widget));
    consoles?.forEach(attach);
    consoles?.widgetAdded.connect((_, widget) => attach(widget));
  }
};
