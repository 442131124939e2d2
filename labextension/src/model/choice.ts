import type { Row } from '../protocol';

export interface Choice {
  row: Row;
  /** From 1. */
  number: number;
  ticked: boolean;
  /** The numbers of the unticked rows that it needs. */
  lacks: number[];
}

/** `clicked` has the user's own ticks, by row id. A row that waits follows those that it needs. */
export function choose(rows: Row[], clicked: ReadonlyMap<string, boolean>): Choice[] {
  const choices = new Map<string, Choice>();
  for (const row of rows) {
    const needed = row.needs.flatMap(id => choices.get(id) ?? []);
    const lacks = needed.filter(need => !need.ticked).map(need => need.number);
    const wanted = clicked.get(row.id) ?? (row.ticked || (row.waits && !lacks.length));
    const ticked = wanted && row.code !== null;
    choices.set(row.id, { row, number: choices.size + 1, ticked, lacks });
  }
  return [...choices.values()];
}
