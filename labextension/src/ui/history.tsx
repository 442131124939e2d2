import type { TranslationBundle } from '@jupyterlab/translation';
import { historyIcon, ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';
import type { Store } from '../client/store';
import { formatAge, headline, placeOf } from '../model/words';
import type { Incident } from '../protocol';

export class HistoryPanel extends ReactWidget {
  constructor(
    private readonly store: Store,
    private readonly open: (incident: Incident) => void,
    private readonly explain: (incident: Incident) => void,
    private readonly trans: TranslationBundle
  ) {
    super();
    this.id = 'jp-KernelRecovery-history';
    this.title.icon = historyIcon;
    this.title.caption = trans.__('Kernel Incidents');
    this.addClass('jp-KernelRecovery-history');
    this.addClass('jp-KernelRecovery-panel');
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
              <button onClick={() => this.open(incident)}>
                <span className="jp-KernelRecovery-sentence">
                  {placeOf(incident) || incident.kernel_name}
                </span>
                <span>{headline(incident, trans)}</span>
                <span className="jp-KernelRecovery-aside">
                  {formatAge(incident.time, Date.now(), trans)}
                </span>
              </button>
              <button onClick={() => this.explain(incident)}>{trans.__('Details')}</button>
            </li>
          ))}
        </ul>
      </section>
    );
  }
}
