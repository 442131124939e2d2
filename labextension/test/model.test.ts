import assert from 'node:assert/strict';
import { test } from 'node:test';
import { chooseBanner, type Situation } from '../src/model/banner';
import { markCells } from '../src/model/cells';
import { writeReport } from '../src/model/report';
import { describeStatus } from '../src/model/status';
import type { Trans } from '../src/model/words';
import type { Health, Incident, Variables } from '../src/protocol';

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

const health = (changes: Partial<Health> = {}): Health => ({
  kernel_id: 'k',
  verdict: 'live',
  detail: null,
  phase: 'running',
  generation: 2,
  pid: 1,
  memory,
  snapshot: null,
  snapshot_detail: null,
  offer: null,
  restore: null,
  incident_id: null,
  notice: null,
  limitations: [],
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
    handed_over: []
  },
  marks: { died: ['killer'], not_run: ['queued'], stale: ['opener', 'later'] },
  orphans: { retired: [], left: [] },
  recovery: { state: 'recovered', reason: null },
  variables: nothing,
  acknowledged: false,
  partial: null,
  ...changes
});
const situation = (changes: Partial<Situation>): Situation => ({
  health: health(),
  incident: null,
  contact: 'fine',
  restored: null,
  marks: new Set(),
  dismissed: new Set(),
  now: Date.parse(TIME) + 300_000,
  ...changes
});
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
    'run-lost',
    { incident: incident({ variables: some }), marks: new Set(['died', 'stale']) }
  ],
  ['all-lost', 'details', { incident: incident(), health: low }],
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
  ['connection-lost', 'reconnect', { contact: 'lost', health: stopped, incident: incident() }],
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

test('a recovery says what is back and what is not', () => {
  const banner = chooseBanner(situation({ incident: incident({ variables: some }) }), trans);
  assert.equal(
    banner?.more,
    'A new kernel is ready. 2 variables are back as of cell [12]; 1 was lost.'
  );
});

test('imports are not counted, and a lost setting turns a clean recovery into a warning', () => {
  const clean = { ...some, lost: [], later_cells: [], own: ['a'], imports: ['b'] };
  const lost = [{ name: 'cv2.setNumThreads', reason: 'a call', cell: 3, cell_id: null }];
  const shown = [clean, { ...clean, settings: { restored: [], lost } }].map(variables => {
    const banner = chooseBanner(situation({ incident: incident({ variables }) }), trans);
    return [banner?.tone, banner?.more];
  });
  const back = 'A new kernel is ready. 1 variable is back as of cell [12]';
  assert.deepEqual(shown, [
    ['success', `${back}.`],
    ['warning', `${back}; 1 setting is not as before.`]
  ]);
});

test("a long cell's progress is offered beside what came back, and alone", () => {
  const partial = { cell: 13, line: 2, progress: 'epoch = 47' };
  const offering = health({ offer: { ...snapshot, partial } });
  for (const variables of [{ ...some, lost: [] }, nothing]) {
    const death = incident({ variables, partial: { ...partial, id: 's', seconds_before: 8.7 } });
    const banner = chooseBanner(situation({ health: offering, incident: death }), trans);
    assert.match(banner?.more ?? '', /Cell \[13\] had reached epoch = 47, 9 s before the end/);
    assert.deepEqual([banner?.actions[0], banner?.offersPartial], ['restore', true]);
  }
  const restored = { ...some, lost: [], partial };
  const after = chooseBanner(situation({ restored }), trans);
  assert.equal(
    after?.sentence,
    '2 variables are back as of the middle of cell [13], at epoch = 47.'
  );
});

test('a banner is green only if no cell is missing and no variable is in doubt', () => {
  const tone = (changes: Partial<Variables>) =>
    chooseBanner(situation({ restored: { ...nothing, as_of: 1, ...changes } }), trans)?.tone;
  assert.deepEqual(
    [tone({}), tone({ later_cells: [2] }), tone({ changed: [{ name: 'a', reason: 'a thread' }] })],
    ['success', 'warning', 'warning']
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

test('cells are marked until they run', () => {
  const marks = markCells(incident(), new Set(['opener']));
  assert.deepEqual(Object.fromEntries(marks), {
    later: 'stale',
    killer: 'died',
    queued: 'not-run'
  });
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
    health: health({ offer: snapshot }),
    incident: incident({ variables: some })
  });
  assert.equal(chooseBanner(both, trans)?.actions[0], 'restore');
});
