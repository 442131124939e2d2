import { Clipboard, Dialog } from '@jupyterlab/apputils';
import type { TranslationBundle } from '@jupyterlab/translation';
import React from 'react';
import { writeReport } from '../model/report';
import { describeBack, formatSize, headline, ownNames, placeOf } from '../model/words';
import type { Incident, MemoryUse, Unprotected } from '../protocol';
import { Loss, Words } from './words';

const COPY = 'jp-KernelRecovery-copy';

interface Props {
  incident: Incident;
  trans: TranslationBundle;
}

/** Its first button copies, says so, and leaves it open. */
class DetailsDialog extends Dialog<unknown> {
  constructor(private readonly props: Props) {
    const { incident, trans } = props;
    super({
      title: headline(incident, trans),
      body: <Details incident={incident} trans={trans} />,
      buttons: [
        Dialog.createButton({ label: trans.__('Copy report'), className: COPY }),
        Dialog.okButton({ label: trans.__('Close') })
      ]
    });
    this.addClass('jp-KernelRecovery-dialog');
    this.node.querySelector(`.${COPY}`)?.setAttribute('aria-live', 'polite');
  }

  resolve(index?: number): void {
    const button = this.node.querySelector<HTMLElement>(`.${COPY}`);
    if (index !== 0 || !button) {
      return super.resolve(index);
    }
    Clipboard.copyToSystem(writeReport(this.props.incident, this.props.trans));
    button.textContent = this.props.trans.__('Copied');
    button.focus();
  }
}

export async function showDetails(incident: Incident, trans: TranslationBundle): Promise<void> {
  await new DetailsDialog({ incident, trans }).launch();
}

function named(label: string, names: string[]): string[] {
  return names.length ? [`${label} ${names.join(', ')}`] : [];
}

function Details({ incident, trans }: Props): JSX.Element {
  const { variables, orphans, memory } = incident;
  const processes = [
    ...orphans.retired.map(p => `${p.name} (${p.pid}): ${trans.__('ended')}`),
    ...orphans.left.map(p => `${p.name} (${p.pid}): ${trans.__('left running')}`)
  ];
  const loss = (label: string) => (entry: Unprotected) => (
    <>
      {label} <Loss entry={entry} trans={trans} />
    </>
  );
  const when = new Date(incident.time).toLocaleString();
  return (
    <div
      className="jp-KernelRecovery-details"
      tabIndex={0}
      role="group"
      aria-label={trans.__('Details')}
    >
      <p className="jp-KernelRecovery-sentence">
        <Words text={incident.summary} />
      </p>
      <p className="jp-KernelRecovery-aside">
        {[when, incident.kernel_name, incident.pid && `pid ${incident.pid}`, placeOf(incident)]
          .filter(Boolean)
          .join(' · ')}
      </p>
      <Section title={trans.__('What to do')}>
        <p>
          <Words text={incident.advice} />
        </p>
        {incident.recovery.reason && (
          <p>
            <Words text={incident.recovery.reason} />
          </p>
        )}
      </Section>
      <Section title={trans.__('Evidence')}>
        {list(incident.evidence.map(line => <Words text={line} />))}
      </Section>
      <Section title={trans.__('Traceback')}>{text(incident.traceback)}</Section>
      <Section title={trans.__('Variables')}>
        {incident.recovery.state === 'restarting' ? null : (
          <>
            <p>
              <Words text={`${describeBack(variables, trans)} ${variables.note ?? ''}`} />
            </p>
            {list([
              ...named(trans.__('Back:'), ownNames(variables)),
              ...named(trans.__('Imported again:'), variables.imports),
              ...named(trans.__('Also put back:'), variables.settings.restored),
              ...variables.lost.map(loss(trans.__('Lost:'))),
              ...variables.settings.lost.map(loss(trans.__('Not as before:'))),
              ...variables.changed.map(v => loss(trans.__('Check:'))({ ...v, cell: null })),
              ...variables.copies.map(
                name => `${trans.__('Now a copy, no longer shared:')} ${name}`
              ),
              ...(variables.later_cells.length
                ? [
                    `${trans.__('Not included:')} ${variables.later_cells.map(n => `[${n}]`).join(' ')}`
                  ]
                : [])
            ])}
          </>
        )}
      </Section>
      <Section title={trans.__('Memory')}>
        {memory && <Chart memory={memory} trans={trans} />}
      </Section>
      <Section title={trans.__('Other processes')}>{list(processes)}</Section>
      <Section title={trans.__('End of stderr')}>{text(incident.stderr_tail)}</Section>
    </div>
  );
}

function Section({
  title,
  children
}: {
  title: string;
  children: React.ReactNode;
}): JSX.Element | null {
  return children ? (
    <section>
      <h2>{title}</h2>
      {children}
    </section>
  ) : null;
}

function list(items: React.ReactNode[]): JSX.Element | null {
  return items.length ? (
    <ul>
      {items.map((item, index) => (
        <li key={index}>{item}</li>
      ))}
    </ul>
  ) : null;
}

function text(content: string | null | undefined): JSX.Element | null {
  return content?.trim() ? <pre>{content.trimEnd()}</pre> : null;
}

function Chart({ memory, trans }: { memory: MemoryUse; trans: TranslationBundle }): JSX.Element {
  const [width, height] = [600, 100];
  const seconds = Math.max(1, ...memory.history.map(sample => sample.seconds_before));
  const top =
    1.05 * Math.max(memory.limit_bytes, ...memory.history.map(sample => sample.used_bytes));
  const y = (bytes: number) => height * (1 - bytes / top);
  const points = memory.history.map(
    s => `${width * (1 - s.seconds_before / seconds)},${y(s.used_bytes)}`
  );
  points.push(`${width},${y(memory.used_bytes)}`);
  const caption = trans.__(
    'Over the last %1 s. It ended at %2; the dashed line is the limit, %3.',
    Math.round(seconds),
    formatSize(memory.used_bytes),
    formatSize(memory.limit_bytes)
  );
  return (
    <figure className="jp-KernelRecovery-chart">
      <svg
        viewBox={`0 0 ${width} ${height}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={caption}
      >
        <polygon points={[`0,${height}`, ...points, `${width},${height}`].join(' ')} />
        <polyline points={points.join(' ')} />
        <line x1={0} x2={width} y1={y(memory.limit_bytes)} y2={y(memory.limit_bytes)} />
      </svg>
      <figcaption className="jp-KernelRecovery-aside">{caption}</figcaption>
    </figure>
  );
}
