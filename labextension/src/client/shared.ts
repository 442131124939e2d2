import { Signal } from '@lumino/signaling';

const STORAGE_KEY = 'jupyter-kernel-recovery:shared';
const MOST_KEYS = 40;

/** Small sets that all tabs see, and that outlive a reload. Storage may be full or forbidden. */
export class SharedSets {
  readonly changed = new Signal<this, void>(this);
  private sets = read() ?? {};

  constructor() {
    window.addEventListener('storage', ({ key }) => {
      if (key === STORAGE_KEY) {
        this.sets = read() ?? this.sets;
        this.changed.emit();
      }
    });
  }

  get(key: string): Set<string> {
    return new Set(this.sets[key]);
  }

  add(key: string, item: string): void {
    if (!this.get(key).has(item)) {
      this.set(key, [...this.get(key), item]);
    }
  }

  remove(key: string, item: string): void {
    const items = this.get(key);
    if (items.delete(item)) {
      this.set(key, [...items]);
    }
  }

  private set(key: string, items: string[]): void {
    const entries = Object.entries({ ...this.sets, [key]: items });
    this.sets = Object.fromEntries(entries.slice(-MOST_KEYS));
    try {
      localStorage.setItem(STORAGE_KEY, JSON.stringify(this.sets));
    } catch {
      // It then holds for this tab, until a reload.
    }
    this.changed.emit();
  }
}

function read(): Record<string, string[]> | null {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY) ?? 'null') as Record<
      string,
      string[]
    > | null;
  } catch {
    return null;
  }
}
