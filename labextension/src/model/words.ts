import type { TranslationBundle } from '@jupyterlab/translation';
import type { Cause, Incident, Partial, Snapshot, Unprotected, Variables } from '../protocol';

export type Trans = Pick<TranslationBundle, '__' | '_n'>;

const MOST_NAMED = 5;

/** Words of the server's and of ours have code between backticks. Odd parts are that code. */
export function splitCode(text: string): string[] {
  return text.split(/`([^`\n]+)`/);
}

export function plain(text: string): string {
  return splitCode(text).join('');
}

export function quoted(code: string): string {
  return `\`${code.replace(/`/g, "'").replace(/\s+/g, ' ')}\``;
}

export function listNames(names: string[], trans: Trans): string {
  const first = names.slice(0, MOST_NAMED).map(quoted).join(', ');
  const rest = names.length - MOST_NAMED;
  return rest > 0 ? `${first} ${trans.__('and %1 more', rest)}` : first;
}

export function aboutResults(trans: Trans): string {
  return trans.__(
    '`Out` holds the results that cells have shown; `%1` frees them.',
    '%reset -f out'
  );
}

/** A console goes by its title, since its path is made up. */
export function placeOf({ title, paths }: Incident): string {
  return title ?? notebooksOf(paths).join(', ');
}

export function notebooksOf(paths: string[]): string[] {
  return paths.filter(path => !/(^|\/)console-\d+-[0-9a-f-]{36}$/.test(path));
}

export function formatSize(bytes: number): string {
  if (bytes >= 2 ** 30) {
    return `${(bytes / 2 ** 30).toFixed(1)} GiB`;
  }
  return bytes >= 2 ** 20 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${Math.ceil(bytes / 1024)} KiB`;
}

export function formatAge(time: string, now: number, trans: Trans): string {
  const minutes = Math.floor((now - Date.parse(time)) / 60_000);
  if (minutes < 1) {
    return trans.__('just now');
  }
  if (minutes < 120) {
    return trans.__('%1 min ago', minutes);
  }
  const hours = Math.floor(minutes / 60);
  return hours < 48
    ? trans.__('%1 hours ago', hours)
    : trans.__('%1 days ago', Math.floor(hours / 24));
}

export function causeName(cause: Cause, trans: Trans): string {
  const names: Record<Cause, string> = {
    out_of_memory: trans.__('Out of memory'),
    killed: trans.__('Killed'),
    crashed: trans.__('Crashed'),
    quit: trans.__('Quit'),
    resource_limit: trans.__('Reached a limit'),
    failed_to_start: trans.__('Failed to start'),
    server_lost: trans.__('Server lost'),
    unknown: trans.__('Ended')
  };
  return names[cause];
}

export function headline({ cause, certainty }: Incident, trans: Trans): string {
  const sure = {
    confirmed: trans.__('confirmed'),
    likely: trans.__('likely'),
    unknown: trans.__('cause unknown')
  };
  return `${causeName(cause, trans)} (${sure[certainty]})`;
}

export function place({ line, progress }: Partial, trans: Trans): string {
  return progress ? quoted(progress) : trans.__('line %1', line);
}

export function describeProgress(partial: Partial, seconds: number | null, trans: Trans): string {
  const where = place(partial, trans);
  return seconds === null
    ? trans.__('Cell [%1] had reached %2, and that can be restored.', partial.cell, where)
    : trans.__(
        'Cell [%1] had reached %2, %3 s before the end, and that can be restored.',
        partial.cell,
        where,
        Math.max(1, Math.round(seconds))
      );
}

/** The restored variables that are the user's own, and no imports. */
export function ownNames({ own, restored }: Variables): string[] {
  return own ?? restored;
}

/** The variables and settings that it leaves out. */
export function leftOut(snapshot: Snapshot | null): Unprotected[] {
  return snapshot ? [...snapshot.unprotected, ...snapshot.unprotected_settings] : [];
}

export function describeLoss({ name, reason, cell }: Unprotected, trans: Trans): string {
  return cell ? trans.__('%1 (%2; from cell [%3])', name, reason, cell) : `${name} (${reason})`;
}

export function describeBack(variables: Variables, trans: Trans): string {
  const { as_of, partial } = variables;
  const count = ownNames(variables).length;
  if (as_of === null) {
    return trans.__('Every global is lost.');
  }
  if (!count && !partial) {
    return trans.__('The session is back as of cell [%1], with no variables.', as_of);
  }
  return partial
    ? trans._n(
        '%1 variable is back as of the middle of cell [%2], at %3.',
        '%1 variables are back as of the middle of cell [%2], at %3.',
        count,
        partial.cell,
        place(partial, trans)
      )
    : trans._n(
        '%1 variable is back as of cell [%2].',
        '%1 variables are back as of cell [%2].',
        count,
        as_of
      );
}
