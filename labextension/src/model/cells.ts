import type { CellMarks } from '../protocol';

export type Mark = 'died' | 'not-run' | 'stale' | 'edited';

export interface Marked {
  /** By cell id. */
  marks: Map<string, Mark>;
  /** How many unfinished cells have been deleted or emptied, and so are no longer wanted. */
  unwanted: number;
}

/** `written` has the ids of the page's code cells that are not empty. */
export function markCells(
  all: CellMarks | undefined,
  written: Set<string>,
  edited: string[] = []
): Marked {
  const { died, not_run, stale } = all ?? { died: [], not_run: [], stale: [] };
  const lists: [Mark, string[]][] = [
    ['stale', stale],
    ['edited', edited],
    ['not-run', not_run],
    ['died', died]
  ];
  const pairs = lists.flatMap(([mark, ids]) => ids.map(id => [id, mark] as const));
  return {
    marks: new Map(pairs.filter(([id]) => written.has(id))),
    unwanted: [...died, ...not_run].filter(id => !written.has(id)).length
  };
}
