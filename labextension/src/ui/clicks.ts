const OUR_BUTTONS = '[class*="jp-KernelRecovery"] button';

/** By the second click, another button, or a dialog's backdrop, may lie under the pointer. */
export function takeDoubleClicksAsOne(): void {
  let beganOnOurs = false;
  const listener = (event: MouseEvent) => {
    if (event.detail === 1 && event.type === 'mousedown') {
      beganOnOurs = event.target instanceof Element && event.target.closest(OUR_BUTTONS) !== null;
    } else if (event.detail > 1 && beganOnOurs) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  for (const type of ['mousedown', 'click', 'dblclick'] as const) {
    window.addEventListener(type, listener, true);
  }
}
