import { Dialog, showDialog } from '@jupyterlab/apputils';
import type { TranslationBundle } from '@jupyterlab/translation';
import React from 'react';
import type { SessionModel } from '../model/session';
import { formatAge, leftOut, listNames } from '../model/words';
import type { Health, Snapshot } from '../protocol';
import { Words } from './words';

/** The ways to a new kernel. Each asks first if it would cost something. */
export class Restarts {
  constructor(
    private readonly model: SessionModel,
    private readonly trans: TranslationBundle
  ) {}

  /** A clean restart would leave the kernel's variables on offer. */
  get leavesOffer(): boolean {
    const { health, isBusy } = this.model;
    const isCutShort = isBusy || health?.trouble || health?.verdict !== 'live';
    return Boolean(isCutShort && health?.snapshot?.variables);
  }

  /** For a kernel that is stopped, gone, stuck or not responding. */
  async restart(): Promise<void> {
    const { health, context } = this.model;
    if (!health) {
      return this.startAnew();
    }
    const hasNoVariables = health.phase === 'stopped' || health.phase === 'starting';
    if (!hasNoVariables && !(await this.confirmCleanRestart(health))) {
      return;
    }
    await context.restartKernel();
    // The stock restart always starts clean, and leaves a stopped kernel's snapshot on offer.
    if (health.phase === 'stopped' && health.snapshot?.variables) {
      await this.restore();
    }
  }

  confirmCleanRestart(health: Health): Promise<boolean> {
    const { trans } = this;
    const words = this.leavesOffer
      ? trans.__(
          'The new kernel starts clean. Your variables as of cell [%1] are saved, and will be on offer.',
          health.snapshot?.as_of
        )
      : trans.__('The new kernel starts without your variables.');
    return this.confirm([words, this.doubt(health)]);
  }

  /** The trouble banner has said what it costs. From anywhere else, it asks. */
  async forceStop(health: Health): Promise<void> {
    if (health.trouble || (await this.confirm(this.costOfEnding(health, health.snapshot)))) {
      await this.restartInto(health, 'latest');
    }
  }

  /** What is on offer; after a cull, in a new kernel. */
  async restore(): Promise<void> {
    const { model } = this;
    if (!model.health) {
      await this.startAnew();
    }
    const kernelId = model.context.session?.kernel?.id;
    if (kernelId) {
      await model.showRestored(await model.store.api.restore(kernelId));
    }
  }

  async keepVariables(health: Health): Promise<void> {
    const { trans } = this;
    const canSave = health.phase === 'running' && health.verdict === 'live' && !this.model.isBusy;
    const snapshot = canSave ? await this.model.store.api.save(health.kernel_id) : health.snapshot;
    if (!snapshot) {
      const words = trans.__('No snapshot holds the variables, so the kernel was not restarted.');
      throw new Error(`${words} ${health.snapshot_detail ?? ''}`);
    }
    const cost = [
      ...this.costOfEnding(health, snapshot),
      !canSave && trans.__('The variables come back as of cell [%1].', snapshot.as_of)
    ];
    if (await this.confirm(cost)) {
      await this.restartInto(health, 'latest');
    }
  }

  async undo(health: Health): Promise<void> {
    const { snapshots, before_restart } = await this.model.store.api.snapshots(health.kernel_id);
    const snapshot = snapshots.find(({ id }) => id === before_restart);
    if (!snapshot) {
      const words = this.trans.__('No snapshot from before a restart of this kernel is kept.');
      throw new Error(`${words} ${health.snapshot_detail ?? ''}`);
    }
    if (this.model.isBusy || health.snapshot?.as_of) {
      return this.goBack(health, snapshot);
    }
    await this.restartInto(health, snapshot.id);
  }

  async goBack(health: Health, snapshot: Snapshot): Promise<void> {
    const { trans } = this;
    const age = formatAge(snapshot.time, Date.now(), trans);
    const cost = [
      trans.__('The new kernel gets the variables as of cell [%1], saved %2.', snapshot.as_of, age),
      health.snapshot && trans.__('Undo Restart brings back those that are saved now.'),
      ...this.costOfEnding(health, health.snapshot)
    ];
    if (await this.confirm(cost)) {
      await this.restartInto(health, snapshot.id);
    }
  }

  private doubt({ verdict }: Health): string | false {
    return (
      verdict === 'unverifiable' &&
      this.trans.__('The old one may still be running, and may go on with its work.')
    );
  }

  private costOfEnding(health: Health, snapshot: Snapshot | null): (string | false)[] {
    const { trans } = this;
    const names = listNames(
      leftOut(snapshot).map(({ name }) => name),
      trans
    );
    return [
      this.model.isBusy && trans.__('The cell that is running is stopped.'),
      this.doubt(health),
      names && `${trans.__('These cannot be saved, and will have to be made again:')} ${names}.`
    ];
  }

  private async confirm(cost: (string | false | null)[]): Promise<boolean> {
    const { trans } = this;
    const text = cost.filter(Boolean).join(' ');
    if (!text) {
      return true;
    }
    const { button } = await showDialog({
      title: trans.__('Restart kernel?'),
      body: (
        <p className="jp-KernelRecovery-question">
          <Words text={text} />
        </p>
      ),
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: trans.__('Restart') })]
    });
    return button.accept;
  }

  private async restartInto({ kernel_id }: Health, which: string): Promise<void> {
    await this.model.showRestored(await this.model.store.api.restart(kernel_id, which));
  }

  private async startAnew(): Promise<void> {
    const { context, kernelName } = this.model;
    // Until Lab has seen that the old session is gone, it would try to change that one.
    await context.sessionManager.refreshRunning();
    await context.changeKernel({ name: kernelName });
  }
}
