import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import type { Action } from '../model/banner';
import { perform } from './banners';
import { IRecovery, PLUGIN } from './tokens';

export const commands: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:commands`,
  description: "Offers the banner's actions as commands.",
  autoStart: true,
  requires: [IRecovery],
  optional: [ICommandPalette],
  activate: (app, { trans, sessions }: IRecovery, palette: ICommandPalette | null) => {
    const labels: Record<Action, string> = {
      restart: trans.__('Restart a Stopped or Unresponsive Kernel'),
      'go-to-cell': trans.__('Go to the Cell That Was Running'),
      'run-not-run': trans.__('Run the Cells That Did Not Run'),
      'run-lost': trans.__('Run the Cells That Made the Lost Variables'),
      restore: trans.__('Restore Variables from the Snapshot'),
      'start-clean': trans.__('Start Clean, Without the Snapshot'),
      details: trans.__('Show Details of the Kernel Incident'),
      reconnect: trans.__('Try the Lost Connection Now'),
      dismiss: trans.__('Dismiss the Kernel Banner')
    };
    const current = () => app.shell.currentWidget && sessions.get(app.shell.currentWidget);
    for (const action of Object.keys(labels) as Action[]) {
      const command = `kernel-recovery:${action}`;
      app.commands.addCommand(command, {
        label: labels[action],
        isEnabled: () => current()?.can(action) ?? false,
        execute: () => {
          const actions = current();
          return actions?.can(action) && perform(actions, action);
        }
      });
      palette?.addItem({ command, category: trans.__('Kernel Recovery') });
    }
  }
};
