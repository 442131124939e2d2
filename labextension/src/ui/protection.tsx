import type { TranslationBundle } from '@jupyterlab/translation';
import { Button, ReactWidget, saveIcon } from '@jupyterlab/ui-components';
import React from 'react';
import { describeMissing } from '../model/outcome';
import { ProtectionModel } from '../model/protection';
import { aboutResults, formatAge, formatSize, leftOut, place } from '../model/words';
import type { Health, Snapshot } from '../protocol';
import type { Actions } from './actions';
import { Loss, Words } from './words';

interface Props {
  actions: Actions;
  model: ProtectionModel;
  health: Health;
  trans: TranslationBundle;
}

/** What a death would cost the current notebook, before there is one. */
export class ProtectionPanel extends ReactWidget {
  private actions: Actions | null = null;
  private model: ProtectionModel | null = null;

  constructor(private readonly trans: TranslationBundle) {
    super();
    this.id = 'jp-KernelRecovery-protection';
    this.title.icon = saveIcon;
    this.title.caption = trans.__('Kernel Protection');
    this.addClass('jp-KernelRecovery-protection');
    this.addClass('jp-KernelRecovery-panel');
  }

  follow(actions: Actions | null): void {
    if (actions !== this.actions) {
      this.model?.dispose();
      this.actions = actions;
      this.model = actions && new ProtectionModel(actions.model, () => this.isVisible);
      this.model?.changed.connect(this.update, this);
      this.model?.refresh();
      this.update();
    }
  }

  protected onAfterShow(): void {
    this.model?.refresh();
  }

  protected render(): JSX.Element {
    const { actions, model, trans } = this;
    const health = actions?.model.health;
    const props = actions && model && health && { actions, model, health, trans };
    return (
      <section aria-label={trans.__('Kernel Protection')}>
        <h2>{trans.__('Kernel Protection')}</h2>
        {props ? (
          <>
            <p className="jp-KernelRecovery-sentence">{props.actions.widget.title.label}</p>
            <Saved {...props} />
            <Missing {...props} />
            <Unprotected {...props} />
            <Largest {...props} />
            <Timeline {...props} />
          </>
        ) : (
          <p>{trans.__('Open a notebook or console that has a kernel.')}</p>
        )}
      </section>
    );
  }
}

function Saved({ model, health, trans }: Props): JSX.Element {
  const { snapshot, snapshot_detail, limitations } = health;
  const { saving } = model;
  const summary = snapshot
    ? trans._n(
        'A death would bring back %1 variable, as of cell [%2].',
        'A death would bring back %1 variables, as of cell [%2].',
        snapshot.variables,
        snapshot.as_of
      )
    : trans.__('No snapshot holds this kernel’s variables.');
  return (
    <>
      {[summary, snapshot_detail, ...limitations].map(
        text =>
          text && (
            <p key={text}>
              <Words text={text} />
            </p>
          )
      )}
      <div className="jp-KernelRecovery-actions">
        <Button onClick={() => void model.save()}>{trans.__('Save now')}</Button>
        <span role="status">
          {saving?.state === 'busy' && trans.__('Saving…')}
          {saving?.state === 'saved' && saving.asOf === snapshot?.as_of && trans.__('Saved.')}
          {saving?.state === 'refused' && <Words text={saving.why} />}
        </span>
      </div>
    </>
  );
}

function Missing({ actions, health, trans }: Props): JSX.Element | null {
  const missing = describeMissing(health.outstanding, actions.model.situation.toDo, trans);
  return missing.length ? (
    <>
      <h3>{trans.__('Still missing')}</h3>
      <p>
        <Words text={missing.join(' ')} />
      </p>
      {actions.can('continue') && (
        <div className="jp-KernelRecovery-actions">
          <Button onClick={() => void actions.run('continue')}>{trans.__('Continue…')}</Button>
        </div>
      )}
    </>
  ) : null;
}

function Unprotected({ health: { snapshot }, trans }: Props): JSX.Element | null {
  const entries = snapshot && leftOut(snapshot);
  return (
    entries && (
      <>
        <h3>{trans.__('Not protected')}</h3>
        {entries.length === 0 && <p>{trans.__('The snapshot leaves out no variable.')}</p>}
        <ul data-list="unprotected">
          {entries.map((entry, index) => (
            <li key={index}>
              <span>
                <Loss entry={entry} trans={trans} />
              </span>
            </li>
          ))}
        </ul>
      </>
    )
  );
}

function Largest({ model: { largest }, trans }: Props): JSX.Element {
  return (
    <>
      <h3>{trans.__('Largest variables')}</h3>
      {largest === undefined && <p>{trans.__('Asking the kernel…')}</p>}
      {largest === null && <p>{trans.__('The kernel is too busy to say, or cannot.')}</p>}
      {largest?.length === 0 && <p>{trans.__('There are none.')}</p>}
      <ul data-list="largest">
        {largest?.map(({ name, bytes }) => (
          <li key={name}>
            <code>{name}</code> <span>{formatSize(bytes)}</span>
          </li>
        ))}
      </ul>
      {largest?.some(({ name }) => name === 'Out') && (
        <p>
          <Words text={aboutResults(trans)} />
        </p>
      )}
    </>
  );
}

function Timeline({ actions, model: { snapshots }, health, trans }: Props): JSX.Element {
  const moment = ({ partial, as_of }: Snapshot) =>
    partial
      ? trans.__('In cell [%1], at %2', partial.cell, place(partial, trans))
      : trans.__('After cell [%1]', as_of);
  const about = ({ id, time, variables, bytes }: Snapshot) => [
    id === health.snapshot?.id && trans.__('Current'),
    formatAge(time, Date.now(), trans),
    trans._n('%1 variable', '%1 variables', variables),
    formatSize(bytes)
  ];
  const shown = snapshots?.filter(({ as_of, variables, partial }) => as_of || variables || partial);
  return (
    <>
      <h3>{trans.__('Timeline')}</h3>
      {shown?.length === 0 && <p>{trans.__('There is no snapshot.')}</p>}
      <ul data-list="timeline">
        {shown?.map(snapshot => (
          <li key={snapshot.id}>
            <span>
              <Words text={moment(snapshot)} />
              <br />
              <span
                className="jp-KernelRecovery-aside"
                title={new Date(snapshot.time).toLocaleString()}
              >
                {about(snapshot).filter(Boolean).join(' · ')}
              </span>
            </span>
            <span className="jp-KernelRecovery-actions">
              <Button onClick={() => void actions.goBack(snapshot)}>{trans.__('Restore…')}</Button>
            </span>
          </li>
        ))}
      </ul>
    </>
  );
}
