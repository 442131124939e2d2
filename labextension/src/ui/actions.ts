import {
  Notification,
  type ISessionContextDialogs,
  type MainAreaWidget
} from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';
import type { TranslationBundle } from '@jupyterlab/translation';
import { chooseBanner } from '../model/banner';
import type { SessionModel } from '../model/session';
import type { Action } from '../model/situation';
import { keepsVariables } from '../model/trouble';
import { plain } from '../model/words';
import type { Snapshot } from '../protocol';
import { showDetails } from './details';
import { Restarts } from './restarts';
import { Runner } from './runner';
import { showStack } from './stack';
import { TakeUp } from './takeup';

export type Command = Action | 'restart-and-keep' | 'undo-restart';

export function tellError(error: Error): void {
  Notification.error(plain(error.message), { autoClose: 8000 });
}

/** What the buttons and the commands do, for one notebook or console. */
export class Actions {
  readonly restarts: Restarts;
  private readonly runner: Runner;
  private readonly takeUp: TakeUp | null;
  private readonly underWay = new Set<string>();

  constructor(
    readonly widget: MainAreaWidget,
    readonly model: SessionModel,
    private readonly dialogs: ISessionContextDialogs | null,
    private readonly trans: TranslationBundle
  ) {
    this.restarts = new Restarts(model, trans);
    this.runner = new Runner(widget, model, trans);
    this.takeUp =
      widget instanceof NotebookPanel && model.keepsCells ? new TakeUp(widget, model) : null;
  }

  can(command: Command): boolean {
    const { health, incident, situation } = this.model;
    const isInTouch = situation.contact !== 'lost';
    const possible: Record<Command, unknown> = {
      restart: isInTouch && (health ?? this.model.kernelName),
      'force-stop': isInTouch && health && keepsVariables(health),
      stack: isInTouch && health && health.verdict !== 'exited',
      'restart-and-keep': isInTouch && health,
      'undo-restart': isInTouch && health,
      'choose-kernel': isInTouch && this.dialogs,
      continue: isInTouch && health?.phase === 'running' && situation.toDo && !situation.continuing,
      'go-to-cell': situation.marks.has('died'),
      restore: health ? health.offer : situation.left,
      'start-clean': health?.offer ?? health?.phase === 'restoring',
      details: incident,
      reconnect: !isInTouch,
      'add-cells': isInTouch && situation.strays.length,
      dismiss: chooseBanner(situation, this.trans)?.key
    };
    return Boolean(possible[command]);
  }

  run(command: Command): Promise<void> {
    const { model, trans, restarts } = this;
    const { health, incident, store } = model;
    const steps: Record<Command, () => unknown> = {
      restart: () => restarts.restart(),
      'force-stop': () => health && restarts.forceStop(health),
      stack: async () => health && showStack(await store.api.stack(health.kernel_id), trans),
      'restart-and-keep': () => health && restarts.keepVariables(health),
      'undo-restart': () => health && restarts.undo(health),
      'choose-kernel': () => this.dialogs?.selectKernel(model.context),
      continue: () => health && this.runner.offer(health.kernel_id),
      'go-to-cell': () => this.goToCell(),
      restore: () => restarts.restore(),
      'start-clean': () => health && store.api.declineRestore(health.kernel_id),
      details: async () =>
        incident && showDetails(await store.api.incident(incident.id).catch(() => incident), trans),
      reconnect: () => model.retry(),
      'add-cells': () => this.takeUp?.addStrays(),
      dismiss: () => {
        this.widget.activate();
        const key = chooseBanner(model.situation, trans)?.key;
        return key === 'strays' ? this.takeUp?.dropStrays() : model.dismiss(key);
      }
    };
    // A restart may itself hang, and a second is then the way out.
    const isRestart = command === 'restart' || command === 'force-stop';
    return this.once(`${command} ${isRestart ? health?.generation : ''}`, steps[command]);
  }

  goBack(snapshot: Snapshot): Promise<void> {
    const { health } = this.model;
    return this.once('go-back', () => health && this.restarts.goBack(health, snapshot));
  }

  /** Does nothing while the same is under way, and tells the user of any error. */
  private async once(key: string, step: () => unknown): Promise<void> {
    if (this.underWay.has(key)) {
      return;
    }
    this.underWay.add(key);
    try {
      await step();
    } catch (error) {
      tellError(error as Error);
    } finally {
      this.underWay.delete(key);
    }
  }

  private async goToCell(): Promise<void> {
    const notebook = this.widget instanceof NotebookPanel ? this.widget.content : null;
    const cell = notebook?.widgets.find(c => this.model.marked.marks.get(c.model.id) === 'died');
    if (notebook && cell) {
      notebook.activeCellIndex = notebook.widgets.indexOf(cell);
      await notebook.scrollToCell(cell, 'center');
      notebook.activate();
    }
  }
}
