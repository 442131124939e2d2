import * as fc from 'fast-check';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { UNWATCHED, watch, type Line, type Watch, type WatchEvent } from '../src/client/watch';
import { FIRST_CONTACT, follow, type ContactEvent, type Sight } from '../src/model/contact';

fc.configureGlobal({ seed: 1, numRuns: 1000 });

const past = fc.array<WatchEvent>(
  fc.oneof(
    { weight: 8, arbitrary: fc.constant({ type: 'second' as const }) },
    fc.record({ type: fc.constantFrom('heard', 'restarting', 'retry') }),
    fc.record({
      type: fc.constant('socket'),
      socket: fc.constantFrom('connected', 'connecting', 'disconnected')
    }),
    fc.record({ type: fc.constant('reported'), isRelayed: fc.constant(true) }),
    fc.record({ type: fc.constant('answered'), crossing: fc.constantFrom(true, false, null) }),
    fc.record({ type: fc.constant('reached'), afterGap: fc.boolean() })
  ),
  { size: 'large' }
);
const after = (events: WatchEvent[]) => events.reduce((s, event) => watch(s, event)[0], UNWATCHED);
const WORKS: WatchEvent[] = [
  { type: 'socket', socket: 'connected' },
  { type: 'reported', isRelayed: true },
  { type: 'heard' }
];

interface Network {
  /** The socket that is open answers. New ones always do, once they have opened. */
  speaks: boolean;
  crossing?: boolean;
  opening?: number;
}

/** Plays so many seconds, with a poll every fifth. Returns the seconds of each reconnection. */
function play(from: Watch, seconds: number, network: Network): [Watch, number[]] {
  let [state, { speaks }, now] = [from, network, 0];
  let opensAt = -1;
  const reconnections: number[] = [];
  const on = (event: WatchEvent): void => {
    const [next, effect] = watch(state, event);
    state = next;
    if (effect === 'reconnect') {
      reconnections.push(now);
      opensAt = now + (network.opening ?? 1);
    } else if (effect === 'ask') {
      on({ type: 'answered', crossing: network.crossing ?? false });
    } else if (effect === 'report') {
      on({ type: 'reported', isRelayed: true });
    }
    if (speaks && (effect === 'ping' || effect === 'report')) {
      on({ type: 'heard' });
    }
  };
  if (state.doubt === 'asking') {
    on({ type: 'answered', crossing: null });
  }
  for (now = 1; now <= seconds; now++) {
    if (now === opensAt) {
      speaks = true;
      on({ type: 'socket', socket: 'connected' });
    }
    on({ type: 'second' });
    if (now % 5 === 0) {
      on({ type: 'reached', afterGap: false });
    }
  }
  return [state, reconnections];
}

test('a socket that goes silent is given up within 12 s, and only once', async () => {
  await fc.assert(
    fc.property(past, events => {
      const [state, [first, ...more]] = play(after([...events, ...WORKS]), 60, { speaks: false });
      assert.ok(first && first <= 12);
      assert.deepEqual([state.line, more], ['up', []]);
    })
  );
});

test('one that answers, or that a large message is crossing, is left alone', async () => {
  await fc.assert(
    fc.property(past, fc.boolean(), (events, speaks) => {
      const network = { speaks, crossing: !speaks };
      const [state, reconnections] = play(after([...events, ...WORKS]), 100, network);
      assert.deepEqual([state.line, reconnections], ['up', []]);
    })
  );
});

test('from any state, the line comes up, even if a socket takes 15 s to open', async () => {
  await fc.assert(
    fc.property(past, fc.integer({ min: 1, max: 15 }), (events, opening) => {
      assert.equal(play(after(events), 250, { speaks: false, opening })[0].line, 'up');
    })
  );
});

test('a server that answers no ping is sent none', () => {
  const start = after([WORKS[0] as WatchEvent, { type: 'reported', isRelayed: false }]);
  let state = start;
  for (let second = 0; second < 100; second++) {
    const [next, effect] = watch(state, { type: 'second' });
    assert.deepEqual([(state = next).line, effect], ['up', undefined]);
  }
});

const POLL = ['begin poll', 'end poll'];
const anything = fc.array(
  fc.constantFrom(
    ...['restart', 'news', 'speak', 'down', 'up', 'offline', 'online', 'told', 'end', 'dismissed'],
    ...['restart', 'news', 'speak', ...POLL]
  ),
  { maxLength: 3 }
);
/** Outages, with anything before, during and after each. Chance alone would seldom finish one. */
const happenings = fc
  .array(fc.tuple(anything, anything, anything, anything), { maxLength: 3 })
  .map(all =>
    all.flatMap(([a, b, c, d]) => [
      'speak',
      ...a,
      'down',
      ...b,
      'up',
      ...c,
      'begin poll',
      ...d,
      'end poll'
    ])
  );

/** A server, and a page whose news of it comes late. */
class World {
  state = FIRST_CONTACT;
  generation: number | null = 1;
  sight: Sight = { ...FIRST_CONTACT.sight, generation: 1, isRunning: true, line: 'up' };
  /** The true generation when the socket last spoke before the outage. */
  spokeIn: number | null = null;
  private wanted: number | null = null;
  private underWay: { poll: number | null; generation: number | null } | null = null;

  constructor(readonly wasShutDown: boolean) {
    this.see({});
  }

  happen(what: string): void {
    const { sight, generation } = this;
    if (what === 'restart' || what === 'end') {
      this.generation = what === 'end' ? null : generation && generation + 1;
    } else if (what === 'news' && generation) {
      this.see({ generation });
    } else if (what === 'speak' && sight.line === 'up') {
      this.spokeIn = this.state.says === 'lost' ? this.spokeIn : generation;
      this.tell({ type: 'heard' });
    } else if (what === 'down' || what === 'up') {
      this.see({ line: what satisfies Line });
    } else if (what === 'offline' || what === 'online') {
      this.see({ isReachable: what === 'online' });
    } else if (what === 'begin poll' && !this.underWay) {
      [this.underWay, this.wanted] = [{ poll: this.wanted, generation }, null];
    } else if (what === 'end poll' && this.underWay) {
      this.endPoll(this.underWay.poll, this.underWay.generation);
    } else if (what === 'told' || what === 'dismissed') {
      this.tell({ type: what === 'told' ? 'restarting' : 'dismissed' });
    }
  }

  private endPoll(poll: number | null, found: number | null): void {
    this.underWay = null;
    const generation = found && Math.max(found, this.sight.generation ?? 0);
    this.see({ generation, isReachable: true, wasShutDown: !found && this.wasShutDown });
    const wasLost = this.state.says === 'lost';
    this.tell({ type: 'polled', poll: poll ?? -1 });
    if (wasLost && this.state.says === 'resumed') {
      assert.equal(this.spokeIn, found, 'it has not kept running');
    }
    if (wasLost && this.state.says !== 'lost') {
      this.spokeIn = generation;
      assert.equal(this.state.says === 'shut-down', !found && this.wasShutDown);
    }
  }

  private see(changes: Partial<Sight>): void {
    this.sight = { ...this.sight, ...changes };
    this.tell({ type: 'seen', sight: this.sight });
  }

  private tell(event: ContactEvent): void {
    const before = this.state;
    this.state = follow(before, event);
    this.wanted = this.state.poll === before.poll ? this.wanted : this.state.poll;
    if (this.state.says === 'resumed') {
      assert.ok(before.says === 'resumed' || event.type === 'polled');
      assert.equal(this.state.before, this.sight.generation);
    }
  }
}

test('"kept running" is said only of the same generation, and no outage outlasts its cause', async () => {
  await fc.assert(
    fc.property(happenings, fc.boolean(), (history, wasShutDown) => {
      const world = new World(wasShutDown);
      [...history, 'up', ...POLL, ...POLL, ...POLL].forEach(what => world.happen(what));
      assert.notEqual(world.state.says, 'lost');
    }),
    { numRuns: 5000 }
  );
});

test('each outage is called what it was', () => {
  const says = (during: string[], before: string[] = [], wasShutDown = false) => {
    const world = new World(wasShutDown);
    ['speak', ...before, 'down', ...during, 'up', 'speak', ...POLL].forEach(w => world.happen(w));
    return world.state.says;
  };
  assert.equal(says([]), 'resumed');
  assert.equal(says(['restart']), 'started-over');
  assert.equal(says([], ['restart', 'news']), 'started-over');
  assert.equal(says([], ['told', 'restart', 'news', 'speak']), 'fine');
  assert.equal(says(['end']), 'started-over');
  assert.equal(says(['end'], [], true), 'shut-down');
});

test('a kernel that its gateway has lost is told of, though this page saw no gap', () => {
  const says = (changes: Partial<Sight>) => {
    const sight: Sight = { ...FIRST_CONTACT.sight, generation: 1, isRunning: true, line: 'up' };
    const gone = { ...sight, generation: null, isRunning: false, ...changes };
    const events: ContactEvent[] = [sight, gone, gone].map(sight => ({ type: 'seen', sight }));
    return events.reduce(follow, FIRST_CONTACT).says;
  };
  assert.equal(says({ isBehindGateway: true }), 'vanished');
  assert.equal(says({ isBehindGateway: true, wasShutDown: true }), 'fine');
  assert.equal(says({}), 'fine');
});
