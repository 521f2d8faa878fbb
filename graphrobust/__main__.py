def main() -> None:
    try:
        from graphrobust.cli.app import app

        app(prog_name="graphrobust")
    except KeyboardInterrupt:  # during start-up, before a command has taken over
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
