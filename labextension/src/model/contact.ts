/** Decides what a page may say of its contact with one kernel, and of what a gap in it cost. */

import type { Line } from '../client/watch';

/** A gateway may lose a kernel with no gap here. The last three are what a gap turned out to be. */
export type Says = 'fine' | 'lost' | 'vanished' | 'resumed' | 'started-over' | 'shut-down';

export interface Sight {
  isReachable: boolean;
  line: Line;
  /** Of the kernel's process; null if the server does not list the kernel. */
  generation: number | null;
  /** That process is live, and is not being replaced. */
  isRunning: boolean;
  wasShutDown: boolean;
  isBehindGateway: boolean;
}

export interface Contact {
  says: Says;
  sight: Sight;
  /** The generation when the socket last spoke. Null if this page has seen it end since. */
  before: number | null;
  /** From Lab's `restarting` until it has closed the old socket. */
  isRestarting: boolean;
  /** Only a poll that began after contact was back can tell. This numbers the one awaited. */
  poll: number;
  isPolling: boolean;
}

export type ContactEvent =
  | { type: 'heard' | 'restarting' | 'cell-sent' | 'dismissed' }
  | { type: 'seen'; sight: Sight }
  | { type: 'polled'; poll: number };

export const FIRST_CONTACT: Contact = {
  says: 'fine',
  sight: {
    isReachable: true,
    line: 'opening',
    generation: null,
    isRunning: false,
    wasShutDown: false,
    isBehindGateway: false
  },
  before: null,
  isRestarting: false,
  poll: 0,
  isPolling: false
};

/** Whenever `poll` rises, the caller begins a poll, and sends `seen` and `polled` after it. */
export function follow(state: Contact, event: ContactEvent): Contact {
  const { says, sight } = state;
  switch (event.type) {
    case 'heard': {
      const isNews = says !== 'lost' && !state.isRestarting && state.before !== sight.generation;
      return isNews ? { ...state, before: sight.generation } : state;
    }
    case 'restarting':
      return { ...withoutGoodNews(state), before: null, isRestarting: true };
    case 'cell-sent':
      return withoutGoodNews(state);
    case 'dismissed':
      return says === 'lost' ? state : { ...state, says: 'fine' };
    case 'seen':
      return see(state, event.sight);
    case 'polled':
      return state.isPolling && event.poll === state.poll
        ? { ...state, says: verdict(state), isPolling: false, before: sight.generation }
        : state;
  }
}

function see(state: Contact, sight: Sight): Contact {
  const next = { ...state, sight, isRestarting: state.isRestarting && sight.line === 'up' };
  const isListed = sight.generation !== null;
  const isCutOff = isListed && (!sight.isReachable || sight.line === 'down');
  if (isCutOff || state.says === 'lost') {
    const isBack = sight.isReachable && (!isListed || sight.line === 'up');
    const poll = state.poll + Number(isBack && !state.isPolling);
    return { ...next, says: 'lost', poll, isPolling: isBack };
  }
  if (sight.generation !== state.sight.generation) {
    const hasVanished = sight.isBehindGateway && !isListed && !sight.wasShutDown;
    return { ...next, says: hasVanished ? 'vanished' : 'fine' };
  }
  return sight.isRunning ? next : withoutGoodNews(next);
}

function verdict({ sight, before }: Contact): Says {
  if (sight.generation === null) {
    return sight.wasShutDown ? 'shut-down' : 'started-over';
  }
  if (before !== null && before !== sight.generation) {
    return 'started-over';
  }
  // Otherwise a restart or a death has words of its own.
  return before !== null && sight.isRunning ? 'resumed' : 'fine';
}

function withoutGoodNews(state: Contact): Contact {
  return state.says === 'resumed' ? { ...state, says: 'fine' } : state;
}
