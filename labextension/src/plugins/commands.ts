import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import type { Command } from '../ui/actions';
import { IRecovery, PLUGIN } from './tokens';

export const commands: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:commands`,
  description: "Offers the restarts and the banner's actions as commands.",
  autoStart: true,
  requires: [IRecovery],
  optional: [ICommandPalette],
  activate: (app, { trans, sessions }: IRecovery, palette: ICommandPalette | null) => {
    const labels: Record<Command, string> = {
      restart: trans.__('Restart a Stopped or Unresponsive Kernel'),
      'restart-and-keep': trans.__('Restart Kernel and Keep Variables'),
      'force-stop': trans.__('Force Stop and Keep Variables'),
      stack: trans.__('What Is the Kernel Doing?'),
      'undo-restart': trans.__('Undo Restart'),
      'choose-kernel': trans.__('Choose Another Kernel…'),
      'go-to-cell': trans.__('Go to the Cell That Was Running'),
      continue: trans.__('Continue After a Death or Restart…'),
      restore: trans.__('Restore Variables from the Snapshot'),
      'start-clean': trans.__('Start Clean, Without the Snapshot'),
      details: trans.__('Show Details of the Kernel Incident'),
      reconnect: trans.__('Try the Lost Connection Now'),
      'add-cells': trans.__('Add the Cells That Ran but Are Not in the Notebook'),
      dismiss: trans.__('Dismiss the Kernel Banner')
    };
    const current = () => app.shell.currentWidget && sessions.get(app.shell.currentWidget);
    const add = (name: string, action: Command, label: string) => {
      const command = `kernel-recovery:${name}`;
      app.commands.addCommand(command, {
        label,
        isEnabled: () => current()?.can(action) ?? false,
        execute: () => {
          const actions = current();
          return actions?.can(action) && actions.run(action);
        }
      });
      palette?.addItem({ command, category: trans.__('Kernel Recovery') });
    };
    (Object.keys(labels) as Command[]).forEach(action => add(action, action, labels[action]));
    add('run-not-run', 'continue', trans.__('Run the Cells That Did Not Run…'));
    add('run-lost', 'continue', trans.__('Run the Cells That Made the Lost Variables…'));
  }
};
