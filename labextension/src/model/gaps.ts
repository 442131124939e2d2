/**
 * Fills a gap in the server's copy of a cell's output from what the notebook's file has of it.
 * Both count in pieces: a line of text, or an output that is not text.
 */

import type { IOutput } from '@jupyterlab/nbformat';

interface Gap {
  missing: number;
}

/** How many pieces this output stands for, if it is the server's note of a gap. */
export function missingAt(output: IOutput): number | undefined {
  return (output.metadata as { kernel_recovery?: Gap } | undefined)?.kernel_recovery?.missing;
}

/** What to show in place of `note`, which comes after `shown`. `saved` is of the same run. */
export function fillGap(shown: IOutput[], note: IOutput, saved: IOutput[]): IOutput[] {
  const [before, inFile] = [shown.flatMap(split), saved.flatMap(split)];
  const whole = before.findIndex(piece => missingAt(piece) !== undefined);
  const start = before.slice(0, whole < 0 ? undefined : whole).filter(weigh);
  const savedStart = inFile.filter(weigh);
  if (!start.every((piece, i) => isAlike(piece, savedStart[i]))) {
    return [note];
  }
  const from = before.reduce((sum, piece) => sum + weigh(piece), 0);
  const to = from + weigh(note);
  const filling: IOutput[] = [];
  let [position, filled] = [0, 0];
  inFile.forEach((piece, index) => {
    const weight = weigh(piece);
    const isUnfinished = !weight && index === inFile.length - 1;
    if (position >= from && position < to && position + weight <= to && !isUnfinished) {
      join(filling, piece);
      filled += weight;
    }
    position += weight;
  });
  if (!filled) {
    return [note];
  }
  const missing = to - from - filled;
  const words = `[${missing} lines or displays of output are missing: the server could not keep them.]`;
  const rest = {
    ...note,
    data: { 'text/plain': words },
    metadata: { kernel_recovery: { missing } }
  };
  return missing ? [...filling, rest] : filling;
}

function textOf(output: IOutput): string | undefined {
  return output.output_type === 'stream' ? [output.text as string].flat().join('') : undefined;
}

function split(output: IOutput): IOutput[] {
  const lines = textOf(output)?.match(/[^\n]*\n|[^\n]+/g);
  return lines ? lines.map(text => ({ ...output, text })) : [output];
}

function weigh(piece: IOutput): number {
  return missingAt(piece) ?? Number(textOf(piece)?.endsWith('\n') ?? true);
}

/** A display may have been updated since it was saved. */
function isAlike(piece: IOutput, other: IOutput | undefined): boolean {
  return piece.output_type === other?.output_type && textOf(piece) === textOf(other);
}

function join(outputs: IOutput[], piece: IOutput): void {
  const last = outputs[outputs.length - 1];
  if (
    last?.output_type === 'stream' &&
    piece.output_type === 'stream' &&
    last.name === piece.name
  ) {
    last.text = `${last.text as string}${piece.text as string}`;
  } else {
    outputs.push({ ...piece });
  }
}
