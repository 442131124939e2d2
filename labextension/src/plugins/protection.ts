import { ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { ProtectionPanel } from '../ui/protection';
import { IRecovery, PLUGIN } from './tokens';

export const SHOW_PROTECTION = 'kernel-recovery:protection';

export const protection: JupyterFrontEndPlugin<void> = {
  id: `${PLUGIN}:protection`,
  description: 'Shows what a death would cost the current notebook, and its snapshots.',
  autoStart: true,
  requires: [IRecovery],
  optional: [ICommandPalette, ILayoutRestorer],
  activate: (
    app,
    { store, trans, sessions }: IRecovery,
    palette: ICommandPalette | null,
    restorer: ILayoutRestorer | null
  ) => {
    const { shell } = app;
    const panel = new ProtectionPanel(trans);
    const follow = () =>
      panel.follow((shell.currentWidget && sessions.get(shell.currentWidget)) ?? null);
    shell.currentChanged?.connect(follow);
    store.changed.connect(follow);
    shell.add(panel, 'right', { rank: 899 });
    restorer?.add(panel, panel.id);
    app.commands.addCommand(SHOW_PROTECTION, {
      label: trans.__('Show Kernel Protection'),
      execute: () => shell.activateById(panel.id)
    });
    palette?.addItem({ command: SHOW_PROTECTION, category: trans.__('Kernel Recovery') });
  }
};
