import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { Notification, type ISessionContext, type MainAreaWidget } from '@jupyterlab/apputils';
import { IConsoleTracker } from '@jupyterlab/console';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import type { Action } from '../model/banner';
import { SessionModel } from '../model/session';
import { Actions } from '../ui/actions';
import { BannerWidget } from '../ui/banner';
import { CellMarks } from '../ui/marks';
import { showStoppedAsDisconnected, suppressRestartDialog } from '../ui/stock';
import { IRecovery, isOn, PLUGIN } from './tokens';

export function perform(actions: Actions, action: Action): Promise<unknown> {
  return actions
    .run(action)
    .catch((error: Error) => Notification.error(error.message, { autoClose: 8000 }));
}

export const banners: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:banners`,
  description: 'Puts a banner on each notebook and console, and marks cells.',
  autoStart: true,
  requires: [IRecovery],
  optional: [INotebookTracker, IConsoleTracker],
  activate: (
    _,
    recovery: IRecovery,
    notebooks: INotebookTracker | null,
    consoles: IConsoleTracker | null
  ) => {
    const { store, trans, sessions } = recovery;
    const attach = (widget: MainAreaWidget & { sessionContext: ISessionContext }) => {
      const model = new SessionModel(widget.sessionContext, store);
      const actions = new Actions(widget, model, trans);
      if (widget instanceof NotebookPanel) {
        new CellMarks(widget.content, model, trans, () => isOn(recovery, 'markCells'));
        void widget.context.ready.then(() => model.changed.emit());
        suppressRestartDialog(model);
      }
      showStoppedAsDisconnected(model);
      widget.contentHeader.addWidget(
        new BannerWidget(model, action => void perform(actions, action), trans)
      );
      sessions.set(widget, actions);
      widget.disposed.connect(() => {
        sessions.delete(widget);
        model.dispose();
      });
    };
    notebooks?.forEach(attach);
    notebooks?.widgetAdded.connect((_, widget) => attach(widget));
    consoles?.forEach(attach);
    consoles?.widgetAdded.connect((_, widget) => attach(widget));
  }
};
