import type { ISettingRegistry } from '@jupyterlab/settingregistry';
import type { TranslationBundle } from '@jupyterlab/translation';
import { Token } from '@lumino/coreutils';
import type { Widget } from '@lumino/widgets';
import type { Store } from '../client/store';
import type { Actions } from '../ui/actions';

export const PLUGIN = 'jupyter-kernel-recovery';

export interface IRecovery {
  store: Store;
  trans: TranslationBundle;
  /** Each notebook and console that has a banner. */
  sessions: Map<Widget, Actions>;
  settings: ISettingRegistry.ISettings | null;
}

/** Joins this extension's plugins. It is not for other extensions. */
export const IRecovery = new Token<IRecovery>(`${PLUGIN}:IRecovery`);

export function isOn({ settings }: IRecovery, name: 'markCells' | 'notify'): boolean {
  return settings?.composite[name] !== false;
}
