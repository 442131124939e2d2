/** Finds the cell of a notebook that each of the server's runs belongs to. */

import type { UnsavedCell } from '../protocol';

/** A run that is not shown in a cell. */
export interface Stray extends UnsavedCell {
  /** Its cell has the code, but also an output that was saved later. */
  isOlderThanFile?: boolean;
}

export interface Written {
  id: string;
  code: string;
}

export interface Run {
  cell_id: string;
  code: string;
}

export interface Placement<R extends Run> {
  /** By cell id. Each of these cells has the code that was run. */
  placed: Map<string, R>;
  /** Their cells have been edited or deleted since, or were never saved. */
  strays: R[];
}

/** `runs` are oldest first. A notebook from before format 4.5 gets new ids whenever it opens. */
export function place<R extends Run>(runs: R[], all: Written[], hasIds: boolean): Placement<R> {
  const cells = all.map(({ id, code }) => ({ id, code: code.trim() })).filter(cell => cell.code);
  const codes = runs.map(run => run.code.trim());
  const byId = new Map(cells.map((cell, index) => [cell.id, index]));
  const byCode = new Map<string, number | undefined>();
  cells.forEach(({ code }, index) => byCode.set(code, byCode.has(code) ? undefined : index));

  const fitting = (run: number, index: number | undefined) =>
    index !== undefined && cells[index]?.code === codes[run] ? index : undefined;
  const found = runs.map(
    (run, i) =>
      fitting(i, byId.get(run.cell_id)) ?? (hasIds ? undefined : byCode.get(codes[i] ?? ''))
  );
  // Of cells with the same code, it is the one beside the cell that ran just before, or just after.
  const order = hasIds ? [] : [...runs.keys()];
  for (const [step, indexes] of [
    [1, order],
    [-1, [...order].reverse()]
  ] as const) {
    for (const i of indexes) {
      const neighbour = found[i - step];
      found[i] ??= neighbour === undefined ? undefined : fitting(i, neighbour + step);
    }
  }

  const placement: Placement<R> = { placed: new Map(), strays: [] };
  runs.forEach((run, i) => {
    const cell = cells[found[i] ?? -1];
    if (cell) {
      placement.placed.set(cell.id, run);
    } else {
      placement.strays.push(run);
    }
  });
  return placement;
}
