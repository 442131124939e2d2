import type { Incident } from '../protocol';
import { describeBack, headline, type Trans } from './words';

/** Markdown for a bug report. All that came from the kernel is fenced, so that it stays text. */
export function writeReport(incident: Incident, trans: Trans): string {
  const { variables, orphans } = incident;
  const facts = {
    time: incident.time,
    kernel: incident.kernel_name,
    pid: incident.pid,
    signal: incident.signal,
    'exit code': incident.exit_code,
    incident: incident.id
  };
  const sections: [string, (string | null | undefined)[]][] = [
    [trans.__('What happened'), [incident.summary, incident.advice]],
    [
      trans.__('Evidence'),
      [
        ...incident.evidence,
        ...Object.entries(facts).map(([name, value]) =>
          value === null ? null : `${name}: ${value}`
        )
      ]
    ],
    [trans.__('Traceback'), [incident.traceback]],
    [trans.__('End of stderr'), [incident.stderr_tail?.slice(-4000).trim()]],
    [
      trans.__('Variables'),
      [
        describeBack(variables, trans),
        ...variables.lost.map(v => `${trans.__('Lost:')} ${v.name}: ${v.reason}`),
        ...[...variables.changed, ...variables.settings.lost].map(v => `${v.name}: ${v.reason}`)
      ]
    ],
    [
      trans.__('Other processes'),
      (['retired', 'left'] as const).flatMap(fate =>
        orphans[fate].map(p => `${p.name} (${p.pid}): ${fate}`)
      )
    ]
  ];
  const body = sections
    .map(([title, lines]) => [title, lines.filter(Boolean).join('\n')] as const)
    .filter(([, text]) => text)
    .map(([title, text]) => `### ${title}\n\n${fenced(text)}`);
  return (
    [`## ${trans.__('Kernel incident')}: ${headline(incident, trans)}`, ...body].join('\n\n') + '\n'
  );
}

function fenced(text: string): string {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = '`'.repeat(longest + 1);
  return `${fence}text\n${text}\n${fence}`;
}
