import { ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, Notification } from '@jupyterlab/apputils';
import { causeName } from '../model/words';
import { showDetails } from '../ui/details';
import { HistoryPanel } from '../ui/history';
import { IRecovery, isOn, PLUGIN } from './tokens';

export const history: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:history`,
  description: 'Lists the incidents of all kernels.',
  autoStart: true,
  requires: [IRecovery],
  optional: [ICommandPalette, ILayoutRestorer],
  activate: (
    app,
    { store, trans }: IRecovery,
    palette: ICommandPalette | null,
    restorer: ILayoutRestorer | null
  ) => {
    const open = (id: string) =>
      void store.api.incident(id).then(
        incident => showDetails(incident, trans),
        (error: Error) => Notification.error(error.message, { autoClose: 8000 })
      );
    const panel = new HistoryPanel(store, open, trans);
    app.shell.add(panel, 'right', { rank: 900 });
    restorer?.add(panel, panel.id);
    const command = 'kernel-recovery:history';
    app.commands.addCommand(command, {
      label: trans.__('Show Kernel Incidents'),
      execute: () => app.shell.activateById(panel.id)
    });
    palette?.addItem({ command, category: trans.__('Kernel Recovery') });
  }
};

export const notifications: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:notifications`,
  description: 'Tells of a death in a notebook that is not in view.',
  autoStart: true,
  requires: [IRecovery],
  activate: (app, recovery: IRecovery) => {
    const { store, trans, sessions } = recovery;
    store.died.connect((_, incident) => {
      const showing = [...sessions.values()].filter(
        ({ model }) =>
          model.health?.kernel_id === incident.kernel_id ||
          incident.paths.includes(model.context.path)
      );
      const [path] = incident.paths;
      if (!path || !isOn(recovery, 'notify') || showing.some(({ widget }) => widget.isVisible)) {
        return;
      }
      const callback = () => {
        const widget = showing[0]?.widget;
        if (widget && !widget.isDisposed) {
          app.shell.activateById(widget.id);
        } else {
          void app.commands.execute('docmanager:open', { path });
        }
      };
      // Not by a placeholder, which would be filled in again if the path held one.
      const message = `${trans.__('A kernel died:')} ${path} (${causeName(incident.cause, trans)})`;
      Notification.warning(message, {
        autoClose: false,
        actions: [{ label: trans.__('Open'), callback }]
      });
    });
  }
};
