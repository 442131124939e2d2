import { ILabShell, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { IStatusBar } from '@jupyterlab/statusbar';
import { StatusItem } from '../ui/status';
import { SHOW_PROTECTION } from './protection';
import { IRecovery, PLUGIN } from './tokens';

export const status: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:status`,
  description: 'Shows the verdict, memory and snapshot in the status bar.',
  autoStart: true,
  requires: [IRecovery],
  optional: [IStatusBar, ILabShell],
  activate: (
    app,
    { trans, sessions, store }: IRecovery,
    bar: IStatusBar | null,
    shell: ILabShell | null
  ) => {
    const item = new StatusItem(() => void app.commands.execute(SHOW_PROTECTION), trans);
    const follow = () => {
      const widget = app.shell.currentWidget;
      item.follow((widget && sessions.get(widget)?.model) ?? null);
    };
    shell?.currentChanged.connect(follow);
    store.changed.connect(follow);
    bar?.registerStatusItem(status.id, { item, align: 'left', rank: 2 });
  }
};
