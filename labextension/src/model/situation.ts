import type { Health, Incident, Snapshot, Variables } from '../protocol';
import type { Stray } from './placement';
import type { Mark } from './cells';
import type { Says } from './contact';

export type Action =
  | 'restart'
  | 'force-stop'
  | 'stack'
  | 'go-to-cell'
  | 'continue'
  | 'choose-kernel'
  | 'restore'
  | 'start-clean'
  | 'details'
  | 'reconnect'
  | 'add-cells'
  | 'dismiss';

export type State =
  | 'connection-lost'
  | 'resumed'
  | 'started-over'
  | 'shut-down'
  | 'strays'
  | 'culled'
  | 'not-responding'
  | 'trouble'
  | 'stopped'
  | 'failed-to-start'
  | 'restarting'
  | 'restoring'
  | 'continuing'
  | 'offer'
  | 'recovered'
  | 'all-lost'
  | 'low-memory'
  | 'notice';

export interface Situation {
  health: Health | null;
  incident: Incident | null;
  contact: Says;
  isBehindGateway?: boolean;
  /** Runs that no cell of this page can show, and how many more the server had to forget. */
  strays: Stray[];
  forgotten: number;
  /** The result of a restore that was asked for in this tab. */
  restored: Variables | null;
  marks: Set<Mark>;
  /** How many rows the plan has for this page. */
  toDo: number;
  /** The plan that this tab is running. */
  continuing: { done: number; of: number } | null;
  /** The server shut the last kernel down for being idle. */
  culled: boolean;
  /** What the last kernel had saved, once it is gone. */
  left: Snapshot | null;
  /** Memory ran low after this kernel was ready. */
  memoryIsNews: boolean;
  /** Keys of banners that were dismissed in this browser. Incidents are dismissed on the server. */
  dismissed: Set<string>;
  now: number;
}

/** In its words, code stands between backticks. */
export interface Banner {
  state: State;
  tone: 'info' | 'success' | 'warning' | 'error';
  sentence: string;
  more?: string;
  /** What another banner would say, and must not be hidden. */
  also?: string;
  /** The first is the main one. */
  actions: Action[];
  /** What dismissing it hides; absent if it cannot be dismissed. */
  key?: string;
  /** From 0 to 1, or null while it is not known. */
  progress?: number | null;
  /** What it offers is from the middle of a cell. */
  offersPartial?: boolean;
}

export function unread({ incident }: Situation): Incident | null {
  return incident && !incident.acknowledged ? incident : null;
}
