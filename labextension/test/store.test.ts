import type { Event } from '@jupyterlab/services';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { Api } from '../src/client/api';
import { Store } from '../src/client/store';

const listener = { addEventListener: () => undefined };
Object.assign(globalThis, { window: listener, document: listener });
const events = { stream: { connect: () => true } } as unknown as Event.IManager;
const turn = () => new Promise(resolve => setImmediate(resolve));

test('a refresh waits for a poll that began after it, and polls go on after a failure', async t => {
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const pass = async (ms: number) => {
    await turn();
    t.mock.timers.tick(ms);
    await turn();
  };
  const polls: { resolve: (kernels: []) => void; reject: (error: Error) => void }[] = [];
  const kernels = () => new Promise((resolve, reject) => polls.push({ resolve, reject }));
  const store = new Store({ kernels } as unknown as Api, events);
  await pass(1);

  let settled = 0;
  [store.refresh(), store.refresh()].forEach(refresh => refresh.then(() => settled++));
  polls[0]?.resolve([]);
  await pass(1);
  assert.deepEqual([polls.length, settled], [2, 0]);

  polls[1]?.reject(new Error('offline'));
  await pass(1);
  assert.deepEqual([settled, store.unreachable], [2, true]);
  for (const count of [3, 4, 5]) {
    await pass(5000);
    assert.equal(polls.length, count);
    polls.at(-1)?.reject(new Error('offline'));
  }
});
