import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin
} from '@jupyterlab/application';
import { ICommandPalette, Notification } from '@jupyterlab/apputils';
import type { Widget } from '@lumino/widgets';
import { causeName, notebooksOf, placeOf } from '../model/words';
import type { Incident } from '../protocol';
import { tellError } from '../ui/actions';
import { showDetails } from '../ui/details';
import { HistoryPanel } from '../ui/history';
import { IRecovery, isOn, PLUGIN } from './tokens';

function widgetsOf({ kernel_id, paths }: Incident, { sessions }: IRecovery): Widget[] {
  return [...sessions.values()]
    .filter(
      ({ model }) => model.health?.kernel_id === kernel_id || paths.includes(model.context.path)
    )
    .map(({ widget }) => widget);
}

async function explain({ id }: Incident, { store, trans }: IRecovery): Promise<void> {
  await showDetails(await store.api.incident(id), trans);
}

/** Its notebook or console. Of a closed console, or a program's kernel, only details are left. */
async function open(incident: Incident, app: JupyterFrontEnd, recovery: IRecovery): Promise<void> {
  const [widget] = widgetsOf(incident, recovery);
  const [path] = notebooksOf(incident.paths);
  if (widget) {
    app.shell.activateById(widget.id);
  } else if (path && incident.title === null) {
    await app.commands.execute('docmanager:open', { path });
  } else {
    await explain(incident, recovery);
  }
}

export const history: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:history`,
  description: 'Lists the incidents of all kernels.',
  autoStart: true,
  requires: [IRecovery],
  optional: [ICommandPalette, ILayoutRestorer],
  activate: (
    app,
    recovery: IRecovery,
    palette: ICommandPalette | null,
    restorer: ILayoutRestorer | null
  ) => {
    const { store, trans } = recovery;
    const panel = new HistoryPanel(
      store,
      incident => void open(incident, app, recovery).catch(tellError),
      incident => void explain(incident, recovery).catch(tellError),
      trans
    );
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
    const { store, trans } = recovery;
    store.died.connect((_, incident) => {
      const place = placeOf(incident);
      const isInView = widgetsOf(incident, recovery).some(widget => widget.isVisible);
      if (!place || !isOn(recovery, 'notify') || isInView) {
        return;
      }
      const callback = () => void open(incident, app, recovery).catch(tellError);
      // Not by a placeholder, which would be filled in again if the path held one.
      const message = `${trans.__('A kernel died:')} ${place} (${causeName(incident.cause, trans)})`;
      Notification.warning(message, {
        autoClose: false,
        actions: [{ label: trans.__('Open'), callback }]
      });
    });
  }
};
