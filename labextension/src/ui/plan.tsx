import { Dialog } from '@jupyterlab/apputils';
import type { TranslationBundle } from '@jupyterlab/translation';
import { Button } from '@jupyterlab/ui-components';
import React from 'react';
import { choose, type Choice } from '../model/choice';
import type { Concern, Plan, Row, RowKind } from '../protocol';
import { Words } from './words';

interface Props {
  plan: Plan;
  clicked: Map<string, boolean>;
  /** Told how many rows are ticked. */
  onCount: (count: number) => void;
  trans: TranslationBundle;
}

const [RUN, LIST] = ['jp-KernelRecovery-run', 'jp-KernelRecovery-plan'];

/** Lab looks for what can have the focus before React has drawn it, and takes any Enter for OK. */
class PlanDialog extends Dialog<unknown> {
  handleEvent(event: Event): void {
    const { target } = event;
    const list = this.node.querySelector<HTMLElement>(`.${LIST}`);
    const last = [...this.node.querySelectorAll<HTMLElement>('button:enabled')].pop();
    if (!(event instanceof KeyboardEvent && target instanceof HTMLElement)) {
      return super.handleEvent(event);
    }
    if (event.key === 'Enter' && list?.contains(target)) {
      target.click();
    } else if (event.key === 'Tab' && target === (event.shiftKey ? list : last)) {
      (event.shiftKey ? last : list)?.focus();
    } else {
      return super.handleEvent(event);
    }
    event.preventDefault();
    event.stopPropagation();
  }
}

/** Returns the rows that the user wants run. */
export async function askAbout(plan: Plan, trans: TranslationBundle): Promise<Row[] | 'leave-out'> {
  const clicked = new Map<string, boolean>();
  const onCount = (count: number) =>
    dialog.node.querySelector(`.${RUN}`)?.toggleAttribute('disabled', count === 0);
  const leaveOut = Dialog.createButton({
    label: trans.__('Forget these cells'),
    accept: false,
    actions: ['leave-out']
  });
  const run = Dialog.okButton({ label: trans.__('Run ticked cells'), className: RUN });
  const isOptional = plan.rows.every(({ kind }) => kind !== 'remake');
  const dialog: Dialog<unknown> = new PlanDialog({
    title: trans.__('Continue'),
    body: <Rows plan={plan} clicked={clicked} onCount={onCount} trans={trans} />,
    buttons: plan.rows.length
      ? [...(isOptional ? [leaveOut] : []), Dialog.cancelButton(), run]
      : [Dialog.okButton({ label: trans.__('Close') })]
  });
  dialog.addClass('jp-KernelRecovery-dialog');
  const { button } = await dialog.launch();
  const choices = button.accept ? choose(plan.rows, clicked) : [];
  return button.actions.includes('leave-out')
    ? 'leave-out'
    : choices.filter(({ ticked }) => ticked).map(({ row }) => row);
}

function Rows({ plan, clicked, onCount, trans }: Props): JSX.Element {
  const [choices, setChoices] = React.useState(() => choose(plan.rows, clicked));
  const tick = (rows: Row[], ticked: boolean) => {
    rows.forEach(({ id }) => clicked.set(id, ticked));
    setChoices(choose(plan.rows, clicked));
  };
  const headings: Record<RowKind, string> = {
    remake: trans.__('To remake what was lost'),
    rolled_back: trans.__('Cells that were rolled back'),
    died: trans.__('Cut short'),
    not_run: trans.__('Cells that did not run')
  };
  const count = choices.filter(({ ticked }) => ticked).length;
  const list = React.useRef<HTMLDivElement>(null);
  React.useEffect(() => {
    if (!count && !list.current?.contains(document.activeElement)) {
      // A button that is disabled would drop the focus, and the dialog would hear no more keys.
      list.current?.focus();
    }
    onCount(count);
  }, [count, onCount]);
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
    <div ref={list} className={LIST} tabIndex={0} role="group" aria-label={trans.__('Plan')}>
      <p role="status">
        {choices.length ? summary : trans.__('There is no cell to run just now.')}
      </p>
      {notes.map(note => (
        <p key={note} className="jp-KernelRecovery-warning">
          <Words text={note} />
        </p>
      ))}
      {choices.length > 3 && (
        <div className="jp-KernelRecovery-actions">
          <Button onClick={() => tick(plan.rows, !count)}>
            {count ? trans.__('Untick all') : trans.__('Tick all')}
          </Button>
        </div>
      )}
      {choices.map((choice, index) => (
        <React.Fragment key={choice.row.id}>
          {choice.row.kind !== choices[index - 1]?.row.kind && <h2>{headings[choice.row.kind]}</h2>}
          <OneRow choice={choice} toggle={() => tick([choice.row], !choice.ticked)} trans={trans} />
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
  // Any cell that is no remake changes variables. That must not bury a real warning.
  const usual = row.warnings.filter(({ kind }) => kind === 'changes' && row.kind !== 'remake');
  const warnings = row.warnings.filter(each => !usual.includes(each)).map(({ text }) => text);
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
    <div className="jp-KernelRecovery-row">
      <label>
        <input type="checkbox" checked={ticked} disabled={row.code === null} onChange={toggle} />
        <span>
          <b>{number}.</b> <Words text={[row.why, ...usual.map(({ text }) => text)].join(' ')} />{' '}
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
