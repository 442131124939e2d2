import {
  ConnectionLost,
  IConnectionLost,
  type JupyterFrontEndPlugin
} from '@jupyterlab/application';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { ITranslator, nullTranslator } from '@jupyterlab/translation';
import { Api } from '../client/api';
import { Store } from '../client/store';
import { takeDoubleClicksAsOne } from '../ui/clicks';
import { IRecovery, PLUGIN } from './tokens';

export const core: JupyterFrontEndPlugin<IRecovery> = {
  id: `${PLUGIN}:core`,
  description: 'Follows the health and incidents of kernels.',
  provides: IRecovery,
  optional: [ITranslator, ISettingRegistry],
  activate: (app, translator: ITranslator | null, registry: ISettingRegistry | null) => {
    const { serverSettings, events } = app.serviceManager;
    const recovery: IRecovery = {
      store: new Store(new Api(serverSettings), events),
      trans: (translator ?? nullTranslator).load('jupyter_kernel_recovery'),
      sessions: new Map(),
      settings: null
    };
    takeDoubleClicksAsOne();
    // Not sooner: the shortcuts plugin throws if it hears of these settings before its own.
    void app.restored.then(async () => {
      recovery.settings = (await registry?.load(core.id)) ?? null;
      recovery.settings?.changed.connect(() => recovery.store.changed.emit());
      recovery.store.changed.emit();
    });
    return recovery;
  }
};

export const connectionLost: JupyterFrontEndPlugin<IConnectionLost> = {
  id: `${PLUGIN}:connection-lost`,
  description: 'Shows a lost connection in banners, in place of a modal dialog.',
  provides: IConnectionLost,
  requires: [IRecovery],
  activate:
    (_, { store, sessions }: IRecovery): IConnectionLost =>
    async (manager, error, translator) => {
      const hasBanner = [...sessions.values()].some(
        ({ widget, model }) => widget.isVisible && model.kernelName
      );
      if (!hasBanner) {
        await ConnectionLost(manager, error, translator);
      } else if (!store.unreachable) {
        await store.refresh();
      }
    }
};
