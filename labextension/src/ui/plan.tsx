import { Dialog } from '@jupyterlab/apputils';
import type { TranslationBundle } from '@jupyterlab/translation';
import React from 'react';
import { choose, type Choice } from '../model/choice';
import type { Concern, Plan, Row, RowKind } from '../protocol';
import { Words } from './words';

interface Props {
  plan: Plan;
  clicked: Map<string, boolean>;
  trans: TranslationBundle;
}

/** Returns the rows that the user wants run. */
export async function askAbout(plan: Plan, trans: TranslationBundle): Promise<Row[]> {
  const clicked = new Map<string, boolean>();
  const dialog = new Dialog({
    title: trans.__('Continue'),
    body: <Rows plan={plan} clicked={clicked} trans={trans} />,
    buttons: plan.rows.length
      ? [Dialog.cancelButton(), Dialog.okButton({ label: trans.__('Run ticked cells') })]
      : [Dialog.okButton({ label: trans.__('Close') })]
  });
  dialog.addClass('jp-KernelRecovery-dialog');
  const { button } = await dialog.launch();
  const choices = button.accept ? choose(plan.rows, clicked) : [];
  return choices.filter(({ ticked }) => ticked).map(({ row }) => row);
}

function Rows({ plan, clicked, trans }: Props): JSX.Element {
  const [choices, setChoices] = React.useState(() => choose(plan.rows, clicked));
  const toggle = ({ row, ticked }: Choice) =>
    setChoices(choose(plan.rows, clicked.set(row.id, !ticked)));
  const headings: Record<RowKind, string> = {
    remake: trans.__('To remake what was lost'),
    rolled_back: trans.__('Cells that were rolled back'),
    died: trans.__('Cut short'),
    not_run: trans.__('Cells that did not run')
  };
  const count = choices.filter(({ ticked }) => ticked).length;
  const summary = trans._n(
    '%1 of %2 is ticked. Your variables stay as they are, unless a row says otherwise.',
    '%1 of %2 are ticked. They run in this order, and stop at an error. Your variables stay as they are, unless a row says otherwise.',
    count,
    choices.length
  );
  const risks: Concern[] = ['writes_outside', 'trains'];
  const risky = choices
    .filter(({ row, ticked }) => ticked && row.warnings.some(({ kind }) => risks.includes(kind)))
    .map(({ number }) => number);
  // Such a row may be out of sight.
  const caution = trans._n(
    'Row %2 seems to write outside the kernel or to train a model, and has run before.',
    'Rows %2 seem to write outside the kernel or to train a model, and have run before.',
    risky.length,
    risky.join(', ')
  );
  const notes = risky.length && choices.length > 2 ? [...plan.notes, caution] : plan.notes;
  return (
    <div className="jp-KernelRecovery-plan" tabIndex={0} role="group" aria-label={trans.__('Plan')}>
      <p role="status">{choices.length ? summary : trans.__('No cell is left to run.')}</p>
      {notes.map(note => (
        <p key={note} className="jp-KernelRecovery-warning">
          <Words text={note} />
        </p>
      ))}
      {choices.map((choice, index) => (
        <React.Fragment key={choice.row.id}>
          {choice.row.kind !== choices[index - 1]?.row.kind && <h2>{headings[choice.row.kind]}</h2>}
          <OneRow choice={choice} toggle={() => toggle(choice)} trans={trans} />
        </React.Fragment>
      ))}
    </div>
  );
}

function OneRow(props: {
  choice: Choice;
  toggle: () => void;
  trans: TranslationBundle;
}): JSX.Element {
  const { choice, toggle, trans } = props;
  const { row, number, ticked, lacks } = choice;
  const warnings = row.warnings.map(({ text }) => text);
  if (lacks.length) {
    warnings.unshift(
      trans._n(
        'It needs row %2, which is not ticked.',
        'It needs rows %2, which are not ticked.',
        lacks.length,
        lacks.join(', ')
      )
    );
  }
  return (
    <div className="jp-KernelRecovery-row" data-kind={row.kind} data-ticked={ticked}>
      <label>
        <input type="checkbox" checked={ticked} disabled={row.code === null} onChange={toggle} />
        <span>
          <b>{number}.</b> <Words text={row.why} />{' '}
          {row.cell !== null && (
            <span className="jp-KernelRecovery-aside">{trans.__('Ran as [%1].', row.cell)}</span>
          )}
        </span>
      </label>
      {row.code !== null && <pre tabIndex={0}>{row.code.trimEnd()}</pre>}
      {warnings.map(text => (
        <p key={text} className="jp-KernelRecovery-warning">
          <Words text={text} />
        </p>
      ))}
    </div>
  );
}
