import type { TranslationBundle } from '@jupyterlab/translation';
import { historyIcon, ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';
import type { Store } from '../client/store';
import { formatAge, headline } from '../model/words';

export class HistoryPanel extends ReactWidget {
  constructor(
    private readonly store: Store,
    private readonly open: (incidentId: string) => void,
    private readonly trans: TranslationBundle
  ) {
    super();
    this.id = 'jp-KernelRecovery-history';
    this.title.icon = historyIcon;
    this.title.caption = trans.__('Kernel Incidents');
    this.addClass('jp-KernelRecovery-history');
    store.changed.connect(() => this.isVisible && this.update(), this);
  }

  protected onAfterShow(): void {
    this.store.loadIncidents().catch(() => undefined);
    this.update();
  }

  protected render(): JSX.Element {
    const { store, trans } = this;
    const { incidents } = store;
    return (
      <section aria-label={trans.__('Kernel Incidents')}>
        <h2>{trans.__('Kernel Incidents')}</h2>
        {incidents.length === 0 && (
          <p className="jp-KernelRecovery-aside">{trans.__('No kernel has died.')}</p>
        )}
        <ul>
          {incidents.map(incident => (
            <li key={incident.id}>
              <button onClick={() => this.open(incident.id)}>
                <span className="jp-KernelRecovery-sentence">
                  {incident.paths.join(', ') || incident.kernel_name}
                </span>
                <span>{headline(incident, trans)}</span>
                <span className="jp-KernelRecovery-aside">
                  {formatAge(incident.time, Date.now(), trans)}
                </span>
              </button>
            </li>
          ))}
        </ul>
      </section>
    );
  }
}
