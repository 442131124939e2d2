/** Where JupyterLab's own handling of a death has to give way. */

import { Dialog, type ISessionContext, type ISessionContextDialogs } from '@jupyterlab/apputils';
import { CodeCell } from '@jupyterlab/cells';
import type { Notebook } from '@jupyterlab/notebook';
import type { Kernel } from '@jupyterlab/services';
import type { Signal } from '@lumino/signaling';
import type { SessionModel } from '../model/session';
import type { Actions } from './actions';

/**
 * Keeps the "Kernel Restarting" dialog from opening. It has no title yet when it is made, so it
 * is known by its moment: during the signal that says the kernel is restarting by itself.
 */
export function suppressRestartDialog(model: SessionModel): void {
  const { context } = model;
  let armed = false;
  context.statusChanged.connect((_, status) => (armed = status === 'restarting'), model);
  Dialog.tracker.widgetAdded.connect((_, dialog) => {
    if (armed && model.health && context.session?.kernel?.status === 'autorestarting') {
      armed = false;
      queueMicrotask(() => dialog.reject());
    }
  }, model);
}

/** Lab's own question says that all variables will be lost. Where they will not, we ask. */
export function askTrulyBeforeRestart(
  dialogs: ISessionContextDialogs,
  sessions: Map<unknown, Actions>
): void {
  const stock = dialogs.restart.bind(dialogs);
  dialogs.restart = async (context, options) => {
    const actions = [...sessions.values()].find(({ model }) => model.context === context);
    const health = actions?.model.health;
    // A cell that merely runs is left to Lab, whose question can be turned off.
    if (!(
      health &&
      (health.trouble || health.verdict !== 'live') &&
      actions.restarts.leavesOffer
    )) {
      return stock(context, options);
    }
    const isAccepted = await actions.restarts.confirmCleanRestart(health);
    if (isAccepted) {
      await options?.onBeforeRestart();
      await context.restartKernel();
    }
    return isAccepted;
  };
}

/** Lab goes on waiting for a kernel that went with its server, and its cells stay at `[*]`. */
export function releaseCellsOfLostKernels(notebook: Notebook, model: SessionModel): void {
  let wasGone = false;
  model.changed.connect(() => {
    const { isGone } = model;
    if (isGone && !wasGone) {
      notebook.widgets.forEach(
        cell => cell instanceof CodeCell && cell.outputArea.future?.dispose()
      );
    }
    wasGone = isGone;
  });
}

/** Lab would show a stopped kernel, whose socket stays open, as "Idle"; and for a while a culled one. */
export function showStoppedAsDisconnected(model: SessionModel): void {
  const { context } = model;
  let stopped = false;
  Object.defineProperty(context, 'kernelDisplayStatus', {
    configurable: true,
    get: (): ISessionContext.KernelDisplayStatus =>
      stopped
        ? 'disconnected'
        : Reflect.get(Object.getPrototypeOf(context), 'kernelDisplayStatus', context)
  });
  model.changed.connect(() => {
    const kernel = context.session?.kernel;
    if (stopped !== (model.health?.phase === 'stopped' || (model.isGone && Boolean(kernel)))) {
      stopped = !stopped;
      if (kernel) {
        const signal = context.connectionStatusChanged as Signal<
          ISessionContext,
          Kernel.ConnectionStatus
        >;
        signal.emit(kernel.connectionStatus);
      }
    }
  });
}
