from keepline.supervisor.cli.main import main

main()
