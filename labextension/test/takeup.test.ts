import type { IOutput } from '@jupyterlab/nbformat';
import * as fc from 'fast-check';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fillGap, missingAt } from '../src/model/gaps';
import { place } from '../src/model/placement';

fc.configureGlobal({ seed: 1, numRuns: 1000 });

const code = fc.constantFrom('a', 'b', 'c', ' a\n', '');
const id = fc.constantFrom('1', '2', '3', '4');

test('a run is only ever placed under its own code, and with ids only in its own cell', async () => {
  const runs = fc.uniqueArray(fc.record({ cell_id: id, code }), { selector: run => run.cell_id });
  const cells = fc.uniqueArray(fc.record({ id, code }), { selector: cell => cell.id });
  await fc.assert(
    fc.property(runs, cells, fc.boolean(), (runs, cells, hasIds) => {
      const { placed, strays } = place(runs, cells, hasIds);
      for (const [id, run] of placed) {
        assert.equal(cells.find(cell => cell.id === id)?.code.trim(), run.code.trim());
        assert.ok(!strays.includes(run) && (!hasIds || run.cell_id === id));
      }
      assert.ok(!hasIds || placed.size + strays.length === runs.length);
    })
  );
});

test('without ids, a Run All finds its cells if one of them is like no other', async () => {
  const some = fc.array(fc.constantFrom('a', 'b'));
  await fc.assert(
    fc.property(some, some, some, (saved, before, after) => {
      const codes = [...before, 'only', ...after];
      const cells = [...saved, ...codes].map((code, i) => ({ id: `${i - saved.length}`, code }));
      const runs = codes.map((code, i) => ({ cell_id: `old ${i}`, code }));
      const expected = new Map(runs.map((run, i) => [`${i}`, run]));
      assert.deepEqual(place(runs, cells, false).placed, expected);
    })
  );
  const twins = ['1', '2'].map(id => ({ id, code: 'a' }));
  assert.equal(place([{ cell_id: 'old', code: 'a' }], twins, false).strays.length, 1);
});

const shown = (text: string, metadata = {}): IOutput => ({
  output_type: 'display_data',
  data: { 'text/plain': text },
  metadata
});
const note = (missing: number) => shown('missing', { kernel_recovery: { missing } });
const line = (text: string): IOutput => ({ output_type: 'stream', name: 'stdout', text });
const read = (outputs: IOutput[]) =>
  outputs.flatMap(output =>
    output.output_type === 'stream'
      ? (output.text as string).split(/(?<=\n)/)
      : Array<string>(missingAt(output) ?? 1).fill(missingAt(output) ? '?' : JSON.stringify(output))
  );

test('a gap is filled with just those pieces that the file has, and the rest is counted', async () => {
  const sizes = fc.tuple(fc.nat(4), fc.integer({ min: 1, max: 6 }), fc.nat(8));
  const kinds = fc.array(fc.boolean(), { minLength: 12, maxLength: 12 });
  await fc.assert(
    fc.property(sizes, kinds, fc.boolean(), ([start, missing, more], kinds, midLine) => {
      const all = kinds.map((isText, i) => (isText ? line(`${i}\n`) : shown(`${i}`)));
      const saved = [...all.slice(0, start + more), ...(midLine ? [line('half a li')] : [])];
      const expected = read(all.slice(start, start + missing)).map((p, i) => (i < more ? p : '?'));
      assert.deepEqual(read(fillGap(all.slice(0, start), note(missing), saved)), expected);
    })
  );
});

test("an earlier gap in the file is stepped over, and another run's output is not used", () => {
  const saved = [line('0\n1\n'), note(2), line('4\n5\n')];
  assert.deepEqual(read(fillGap([line('0\n')], note(4), saved)), ['1\n', '?', '?', '4\n']);
  assert.deepEqual(fillGap([line('other\n')], note(4), saved), [note(4)]);
});
