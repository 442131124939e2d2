import assert from 'node:assert/strict';
import { test } from 'node:test';
import { chooseBanner } from '../src/model/banner';
import { markCells } from '../src/model/cells';
import { choose } from '../src/model/choice';
import { writeReport } from '../src/model/report';
import type { Situation } from '../src/model/situation';
import { describeStatus } from '../src/model/status';
import { plain, quoted, splitCode, type Trans } from '../src/model/words';
import type { Health, Incident, Outstanding, Row, Variables } from '../src/protocol';

const fill = (text: string, ...values: unknown[]) =>
  text.replace(/%(\d)/g, (_, n) => `${values[n - 1]}`);
const trans: Trans = {
  __: fill,
  _n: (one, many, n, ...rest) => fill(n === 1 ? one : many, n, ...rest)
};
const TIME = '2026-01-01T12:00:00Z';
const snapshot = {
  id: 's',
  as_of: 12,
  time: TIME,
  bytes: 1,
  variables: 2,
  unprotected: [],
  unprotected_settings: [],
  partial: null
};
const trouble = { kind: 'ignores_interrupt' as const, summary: 'Stuck.', advice: 'Wait.' };
const memory = {
  used_bytes: 2 ** 29,
  total_bytes: 3.5 * 2 ** 30,
  limit_bytes: 2 ** 32,
  level: 'ok' as const,
  limit_source: 'cgroup' as const,
  largest: [],
  holder: null
};
const nothing: Variables = {
  as_of: null,
  restored: [],
  lost: [],
  copies: [],
  later_cells: [],
  note: null,
  changed: [],
  own: null,
  imports: [],
  settings: { restored: [], lost: [] },
  partial: null
};
const some: Variables = {
  ...nothing,
  as_of: 12,
  restored: ['a', 'b'],
  later_cells: [13],
  lost: [{ name: 'conn', reason: 'a socket', cell: 2, cell_id: 'opener' }]
};

const whole: Outstanding = {
  marks: { died: [], not_run: [], stale: [] },
  rows: 0,
  rolled_back: 0,
  lost: [],
  settings: [],
  changed: []
};
const health = (changes: Partial<Health> = {}): Health => ({
  kernel_id: 'k',
  verdict: 'live',
  detail: null,
  phase: 'running',
  generation: 2,
  pid: 1,
  trouble: null,
  memory,
  snapshot: null,
  snapshot_detail: null,
  offer: null,
  restore: null,
  incident_id: null,
  notice: null,
  limitations: [],
  outstanding: whole,
  ...changes
});
const incident = (changes: Partial<Incident> = {}): Incident => ({
  id: 'i',
  kernel_id: 'k',
  kernel_name: 'python3',
  paths: [],
  generation: 1,
  pid: 1,
  time: TIME,
  cause: 'killed',
  certainty: 'confirmed',
  exit_code: null,
  signal: 'SIGKILL',
  notice: '',
  summary: 'It was killed.',
  advice: 'Ask.',
  evidence: [],
  memory: null,
  cells: {
    running: { msg_id: 'm', cell_id: 'killer' },
    may_have_run: [],
    not_run: [{ msg_id: 'n', cell_id: 'queued' }],
    handed_over: [],
    as_of: null,
    unsaved: []
  },
  marks: { died: ['killer'], not_run: ['queued'], stale: ['opener', 'later'] },
  orphans: { retired: [], left: [] },
  recovery: { state: 'recovered', reason: null },
  variables: nothing,
  acknowledged: false,
  title: null,
  partial: null,
  ...changes
});
const situation = (changes: Partial<Situation>): Situation => ({
  health: health(),
  incident: null,
  contact: 'fine',
  restored: null,
  marks: new Set(),
  toDo: 0,
  continuing: null,
  culled: false,
  left: null,
  memoryIsNews: false,
  strays: [],
  forgotten: 0,
  dismissed: new Set(),
  now: Date.parse(TIME) + 300_000,
  ...changes
});
const lacking = (changes: Partial<Outstanding>) =>
  health({ outstanding: { ...whole, ...changes } });
const stopped = health({ phase: 'stopped', verdict: 'exited' });
const low = health({ memory: { ...memory, level: 'warning' } });

const states: [string | undefined, string | undefined, Partial<Situation>][] = [
  [undefined, undefined, {}],
  [undefined, undefined, { incident: incident({ acknowledged: true }) }],
  [undefined, undefined, { health: low, dismissed: new Set(['low-memory']) }],
  [
    'restarting',
    'details',
    {
      health: health({ phase: 'restarting' }),
      incident: incident({ recovery: { state: 'restarting', reason: null } })
    }
  ],
  ['restoring', 'start-clean', { health: health({ phase: 'restoring' }) }],
  [
    'recovered',
    'continue',
    { incident: incident({ variables: some }), marks: new Set(['died', 'stale']), toDo: 2 }
  ],
  ['all-lost', 'details', { incident: incident({ marks: whole.marks }), health: low }],
  ['low-memory', 'details', { incident: incident(), health: low, memoryIsNews: true }],
  ['continuing', undefined, { incident: incident(), continuing: { done: 0, of: 2 } }],
  ['culled', 'restore', { health: null, contact: 'started-over', culled: true, left: snapshot }],
  ['culled', 'restart', { health: null, culled: true }],
  ['started-over', 'restore', { health: null, contact: 'started-over', left: snapshot }],
  ['stopped', 'restart', { health: stopped, incident: incident() }],
  [
    'failed-to-start',
    'restart',
    { health: stopped, incident: incident({ cause: 'failed_to_start' }) }
  ],
  [
    'not-responding',
    'restart',
    { health: health({ verdict: 'unverifiable' }), incident: incident() }
  ],
  [
    'not-responding',
    undefined,
    { health: health({ verdict: 'unverifiable', pid: null }), isBehindGateway: true }
  ],
  ['trouble', 'force-stop', { health: health({ trouble, snapshot }), incident: incident() }],
  ['trouble', 'restart', { health: health({ trouble, snapshot_detail: 'It is not Python.' }) }],
  ['trouble', 'restart', { health: health({ trouble, phase: 'starting' }) }],
  ['connection-lost', 'reconnect', { contact: 'lost', health: health({ trouble }) }],
  ['connection-lost', 'reconnect', { contact: 'lost', health: stopped, incident: incident() }],
  ['shut-down', 'restart', { contact: 'shut-down', health: null }],
  ['strays', undefined, { forgotten: 3 }],
  ['resumed', undefined, { contact: 'resumed' }],
  ['started-over', 'restart', { contact: 'started-over', health: null }],
  ['low-memory', undefined, { health: low }],
  ['offer', 'restore', { health: health({ offer: snapshot }), incident: incident() }],
  ['notice', undefined, { health: health({ notice: 'It was recycled.' }) }]
];
states.forEach(([state, action, changes], index) => {
  test(`situation ${index} shows ${state} with ${action}`, () => {
    const banner = chooseBanner(situation(changes), trans);
    assert.deepEqual([banner?.state, banner?.actions[0]], [state, action]);
  });
});

test('a recovery names what is missing, and follows its repair', () => {
  const shown = (changes: Partial<Situation>) => {
    const death = incident({ variables: { ...some, own: ['a'], imports: ['b'] } });
    const banner = chooseBanner(situation({ incident: death, ...changes }), trans);
    return [banner?.tone, banner?.more];
  };
  const back = 'A new kernel is ready. 1 variable is back as of cell [12].';
  assert.deepEqual(
    [shown({ health: lacking({ lost: some.lost }), toDo: 2 }), shown({})],
    [
      ['warning', `${back} Lost: \`conn\`. 2 cells are still to run.`],
      ['success', `${back} Nothing is missing now.`]
    ]
  );
});

test('with nothing restored, it is green only once the cells that it knew of have run', () => {
  const tone = (changes: Partial<Incident>, rolled_back: number) => {
    const now = { incident: incident(changes), health: lacking({ rolled_back }) };
    return chooseBanner(situation({ ...now, toDo: rolled_back }), trans)?.tone;
  };
  assert.deepEqual(
    [tone({}, 1), tone({ cause: 'server_lost' }, 0), tone({ marks: whole.marks }, 0), tone({}, 0)],
    ['warning', 'warning', 'warning', 'success']
  );
});

test('neither a recovery nor a warning of low memory hides the other', () => {
  for (const memoryIsNews of [true, false]) {
    const now = { health: low, incident: incident({ variables: some }), memoryIsNews };
    const banner = chooseBanner(situation(now), trans);
    const words = [banner?.sentence, banner?.also].map(text => text?.slice(0, 6));
    assert.deepEqual(memoryIsNews ? words : words.reverse(), ['Memory', 'It was']);
    assert.equal(banner?.tone, 'warning');
  }
});

test("a long cell's progress is offered beside what came back, and alone", () => {
  const partial = { cell: 13, line: 2, progress: 'epoch = 47' };
  const offering = health({ offer: { ...snapshot, partial } });
  for (const variables of [{ ...some, lost: [] }, nothing]) {
    const death = incident({ variables, partial: { ...partial, id: 's', seconds_before: 8.7 } });
    const banner = chooseBanner(situation({ health: offering, incident: death }), trans);
    assert.match(banner?.more ?? '', /Cell \[13\] had reached `epoch = 47`, 9 s before the end/);
    assert.deepEqual([banner?.actions[0], banner?.offersPartial], ['restore', true]);
  }
  const restored = { ...some, lost: [], partial };
  const after = chooseBanner(situation({ restored }), trans);
  assert.equal(
    after?.sentence,
    '2 variables are back as of the middle of cell [13], at `epoch = 47`.'
  );
});

test('a banner is green only if no cell is missing and nothing is in doubt', () => {
  const tone = (changes: Partial<Situation>) =>
    chooseBanner(situation({ restored: { ...nothing, as_of: 1 }, ...changes }), trans)?.tone;
  const doubts = [{ changed: ['a'] }, { settings: some.lost }, { lost: some.lost }];
  assert.deepEqual(
    [tone({}), tone({ toDo: 1 }), ...doubts.map(doubt => tone({ health: lacking(doubt) }))],
    ['success', 'warning', 'warning', 'warning', 'warning']
  );
});

test('a restore that waits says what for, and can be given up', () => {
  const restore = { done_bytes: 0, total_bytes: 0, waiting: 'It is being written.' };
  const banner = chooseBanner(
    situation({ health: health({ phase: 'restoring', restore }) }),
    trans
  );
  assert.deepEqual([banner?.more, banner?.actions], [restore.waiting, ['start-clean']]);
});

test('a lost connection offers no restart', () => {
  assert.deepEqual(
    chooseBanner(situation({ contact: 'lost', incident: incident() }), trans)?.actions,
    ['reconnect']
  );
});

test('only cells that the page has are marked, and a deleted killer is no longer wanted', () => {
  const { marks, unwanted } = markCells(incident().marks, new Set(['later', 'queued']));
  assert.deepEqual(
    [Object.fromEntries(marks), unwanted],
    [{ later: 'stale', queued: 'not-run' }, 1]
  );
});

test('a row that waits follows what it needs, and any other only warns', () => {
  const rows = [
    { id: 'a', code: '', ticked: false, needs: [] },
    { id: 'b', code: '', ticked: false, waits: true, needs: ['a'] },
    { id: 'c', code: '', ticked: true, needs: [] },
    { id: 'd', code: '', ticked: true, needs: ['c'] },
    { id: 'e', code: null, ticked: false, needs: [] }
  ] as Row[];
  const shown = (clicked: Record<string, boolean>) =>
    choose(rows, new Map(Object.entries(clicked)))
      .map(({ row, ticked, lacks }) => (ticked ? row.id : '-') + lacks.join())
      .join(' ');
  assert.deepEqual(
    [shown({}), shown({ a: true, c: false, e: true })],
    ['- -1 c d -', 'a b - d3 -']
  );
});

test('code stands between backticks, whatever it holds', () => {
  assert.deepEqual(splitCode(`Lost: ${quoted('a`\nb')}.`), ['Lost: ', "a' b", '.']);
  assert.equal(plain('`a` and a lone `'), 'a and a lone `');
});

test('the status has the verdict, the memory and the age of the snapshot', () => {
  const status = describeStatus(situation({ health: health({ snapshot }) }), trans);
  assert.deepEqual(status?.parts, ['Live', '512 MiB / 4.0 GiB', 'Saved [12] 5 min ago']);
});

test('the status names what is not saved, and what is off', () => {
  const unprotected = [{ name: 'db', reason: 'an open file', cell: null }];
  const changes = { snapshot: { ...snapshot, unprotected }, limitations: ['The disk is full.'] };
  const status = describeStatus(situation({ health: health(changes) }), trans);
  assert.equal(status?.title, 'The disk is full.\nNot saved: db (an open file)');
});

test('low memory names the notebook that holds it', () => {
  const held = { ...memory, level: 'warning' as const, holder: 'the notebook big.ipynb' };
  const banner = chooseBanner(situation({ health: health({ memory: held }) }), trans);
  assert.match(banner?.more ?? '', /^Much of it is held by the notebook big.ipynb/);
});

test("a report's fences are longer than any in the kernel's text", () => {
  const report = writeReport(incident({ stderr_tail: '````\n# <img>' }), trans);
  assert.ok(report.includes('`````text\n````\n# <img>\n`````'));
});

test('an offer does not hide what came back, and shows once that has been read', () => {
  const shown = (changes: Partial<Incident>) =>
    chooseBanner(
      situation({ health: health({ offer: snapshot }), incident: incident(changes) }),
      trans
    )?.state;
  assert.deepEqual(
    [shown({ variables: some }), shown({ variables: some, acknowledged: true }), shown({})],
    ['recovered', 'offer', 'offer']
  );
  const both = situation({
    health: { ...lacking({ lost: some.lost }), offer: snapshot },
    incident: incident({ variables: some })
  });
  assert.equal(chooseBanner(both, trans)?.actions[0], 'restore');
});
